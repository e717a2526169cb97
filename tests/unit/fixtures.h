/* What the unit tests share: cmocka, a scratch folder, and tokenizer files made on the spot. */
#ifndef TS_TESTS_UNIT_FIXTURES_H
#define TS_TESTS_UNIT_FIXTURES_H

#include "kernels/base/status.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* The call fails with `expected`, and its message holds each of the strings that follow. */
#define assert_fails(call, expected, ...) check_failure((call), (expected), (const char *[]){__VA_ARGS__, NULL})
void check_failure(ts_status status, ts_status expected, const char *const *parts);

#define assert_ok(call) check_success((call), #call)
void check_success(ts_status status, const char *call);

/* A test that runs inside an empty folder of its own, which is removed afterwards. */
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, enter_scratch_folder, leave_scratch_folder)
int enter_scratch_folder(void **state);
int leave_scratch_folder(void **state);

void write_bytes(const char *path, const void *data, size_t bytes);
void write_text(const char *path, const char *text);

/* Writes tiktoken.model into the current folder: each byte as its own id, then `merged` from id 256 on. */
void write_ranks(const char *const *merged, size_t count, const char *line_end);

#endif
