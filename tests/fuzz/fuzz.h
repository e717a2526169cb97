/* What every fuzz target shares. A target defines LLVMFuzzerTestOneInput, which libFuzzer or replay.c calls. */
#ifndef TS_TESTS_FUZZ_FUZZ_H
#define TS_TESTS_FUZZ_FUZZ_H

#include "kernels/base/status.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A target adds one for each input that its reader takes. */
extern size_t fuzz_accepted;

/* Aborts unless the condition holds. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *what);

/* A copy in a block of exactly that size, so that ASan sees any read beyond it. The caller frees it. */
void *fuzz_copy(const void *data, size_t bytes);

bool fuzz_lies_within(const void *part, size_t part_bytes, const void *whole, size_t whole_bytes);

#endif
