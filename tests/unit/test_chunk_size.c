/* The sizes of prefill chunks, against a simulated GPU. */
#include "verifier_svc/server/chunk_size.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

static const ts_chunk_sizer AUTOMATIC = {.least_rows = 512, .most_rows = 8192, .seconds = 0.1};

/* About Qwen3-8B on an H200, whose attention is cheaper than the sizer assumes. */
static double step_seconds(int rows, int context) {
    return 3e-3 + rows * (22e-6 + 1e-9 * (context + rows / 2.0));
}

static void chunks_are_largest_while_nobody_decodes(void **state) {
    (void)state;
    ts_chunk_sizer sizer = AUTOMATIC;
    assert_int_equal(ts_chunk_rows(&sizer, false, 0), 8192);
    ts_chunk_sizer_learn(&sizer, 8192, ts_chunk_work(8192, 0), 60);
    assert_int_equal(ts_chunk_rows(&sizer, false, 100000), 8192);
    assert_int_equal(ts_chunk_rows(&sizer, true, 100000), 512);
}

static void beside_decoding_a_step_takes_about_the_time_allowed(void **state) {
    (void)state;
    ts_chunk_sizer sizer = AUTOMATIC;
    for (int context = 0, step = 0; context < 100000; step++) {
        int rows = ts_chunk_rows(&sizer, true, context);
        double seconds = step_seconds(rows, context);
        assert_true(seconds <= 0.105 && (step == 0 || seconds >= 0.065));
        ts_chunk_sizer_learn(&sizer, rows, ts_chunk_work(rows, context), seconds);
        context += rows;
    }
}

static void a_short_prompt_teaches_nothing(void **state) {
    (void)state;
    ts_chunk_sizer sizer = AUTOMATIC;
    ts_chunk_sizer_learn(&sizer, 2048, ts_chunk_work(2048, 0), step_seconds(2048, 0));
    int rows = ts_chunk_rows(&sizer, true, 0);
    ts_chunk_sizer_learn(&sizer, 10, ts_chunk_work(10, 0), step_seconds(10, 0));
    assert_int_equal(ts_chunk_rows(&sizer, true, 0), rows);
    assert_true(rows > 2048);
}

static void a_fixed_size_stays(void **state) {
    (void)state;
    ts_chunk_sizer sizer = {.least_rows = 37, .most_rows = 37, .seconds = 0.1};
    ts_chunk_sizer_learn(&sizer, 37, ts_chunk_work(37, 0), 1e-6);
    assert_int_equal(ts_chunk_rows(&sizer, true, 0), 37);
    assert_int_equal(ts_chunk_rows(&sizer, false, 0), 37);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chunks_are_largest_while_nobody_decodes),
        cmocka_unit_test(beside_decoding_a_step_takes_about_the_time_allowed),
        cmocka_unit_test(a_short_prompt_teaches_nothing),
        cmocka_unit_test(a_fixed_size_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
