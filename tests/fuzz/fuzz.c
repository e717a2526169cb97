#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t fuzz_accepted;

void fuzz_fail(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: failed: %s\nthe latest error message: %s\n", file, line, what, ts_error_message());
    abort();
}

void *fuzz_copy(const void *data, size_t bytes) {
    void *copy = malloc(bytes); // NOLINT(clang-analyzer-optin.portability.UnixAPI): glibc and ASan give an empty block
    REQUIRE(copy != NULL);
    return bytes > 0 ? memcpy(copy, data, bytes) : copy;
}

bool fuzz_lies_within(const void *part, size_t part_bytes, const void *whole, size_t whole_bytes) {
    size_t offset = (uintptr_t)part - (uintptr_t)whole;
    return offset <= whole_bytes && part_bytes <= whole_bytes - offset;
}
