/* Runs cmocka tests on a device, and owns the memory that they use. Everything here belongs to the running test, on the
 * main thread, and a failure fails that test. */
#ifndef TS_TESTS_SUPPORT_HARNESS_H
#define TS_TESTS_SUPPORT_HARNESS_H

#include "kernels/device.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum {
    EXIT_SKIPPED = 77,
    /* Fills memory that nothing has written. Repeated, it is NaN in every float type and absurd as an index. */
    POISON = 0x7fe5,
};

/* An entry of a test list. */
#define HARNESS_TEST(function) cmocka_unit_test_teardown(function, harness_teardown)
int harness_teardown(void **state);

typedef enum kernel_sets {
    ONE_RUN = 0, /* for kernels that are the same in every set */
    DEFAULT_KERNELS = 1,
    DEFAULT_AND_PORTABLE_KERNELS = 2,
} kernel_sets;

/* Runs the tests on the device that argv[1] names, "cpu" or "cuda", once for each set of kernels; on Hopper, the
 * default set runs again within sm_120's limits. Returns the program's exit code, which is EXIT_SKIPPED if there is no
 * such device. */
int run_on_device(int argc, char **argv, kernel_sets sets, const struct CMUnitTest *tests, int count);

ts_device *test_device(void);
ts_arena *test_arena(void);
bool on_gpu(void);
bool on_portable_kernels(void);

/* ---- Failures ---- */

/* Says which case of a test is running, in the message of any later failure. */
void name_case(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void fail_case(const char *file, int line, const char *format, ...) __attribute__((format(printf, 3, 4)));

#define EXPECT(condition, ...) ((condition) ? (void)0 : fail_case(__FILE__, __LINE__, __VA_ARGS__))
#define EXPECT_TRUE(condition) EXPECT(condition, "not true: %s", #condition)
#define EXPECT_OK(call) EXPECT((call) == TS_OK, "%s failed: %s", #call, ts_error_message())
#define EXPECT_EQUAL(actual, expected) expect_equal(__FILE__, __LINE__, #actual, actual, expected)
void expect_equal(const char *file, int line, const char *what, long long actual, long long expected);

/* On a GPU, checks which kernels served the products and attention since `before`: only tuned ones for a tensor-core
 * shape, and only general ones if the device is portable. */
void expect_kernels_since(const ts_device_info *before, bool tensor_core_shape);

/* ---- Memory. It lasts until end_case or the end of the test. ---- */

void *host_alloc(size_t count, size_t size); /* zeroed */
#define HOST_ARRAY(type, count) ((type *)host_alloc(count, sizeof(type)))
void *host_poisoned(size_t bytes);
char *format_text(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Device memory, between two poisoned guard regions. */
void *upload(const void *host, size_t bytes);
void *device_poisoned(size_t bytes);
void *device_zeroed(size_t bytes);

/* Waits for the device, and gives a copy in host memory. */
void *download(const void *device_memory, size_t bytes);

/* Has `release` called when the memory goes, latest first. */
void defer(void (*release)(void *), void *object);

/* Waits for the device, checks every guard region, and frees the memory. */
void end_case(void);

#endif
