/* Random data, the timer, the bandwidth and cuBLAS. */
#include "kernels/ops.h"
#include "kernels/profile/measure.h"
#include "kernels/profile/random.h"
#include "tests/support/values.h"

#include <math.h>
#include <string.h>

/* Within five standard errors, and a little for rounding. */
static void expect_moments(const float *values, size_t count, double mean, double deviation) {
    double sum = 0;
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        sum += values[i] - mean;
        squares += (values[i] - mean) * (values[i] - mean);
    }
    double allowed = 5 * deviation / sqrt((double)count);
    EXPECT(fabs(sum / count) < allowed, "the mean is %g, not %g", mean + sum / count, mean);
    EXPECT(fabs(sqrt(squares / count) - deviation) < allowed + 0.02 * deviation, "the deviation is %g, not %g",
           sqrt(squares / count), deviation);
}

/* Gives [rows, width], having checked that the gap after each row is untouched. */
static const float *filled(ts_dtype dtype, int rows, int width, uint64_t seed) {
    const int gap = 4;
    size_t element = ts_dtype_size(dtype);
    size_t row_bytes = element * (width + gap);
    ts_view out = {device_poisoned(rows * row_bytes), dtype, width + gap};
    ts_random_fill(test_device(), out, rows, width, 1, 2, seed);
    const char *stored = download(out.data, rows * row_bytes);
    const void *poison = host_poisoned(element * gap);
    float *values = HOST_ARRAY(float, (size_t)rows *width);
    for (size_t row = 0; row < (size_t)rows; row++, stored += row_bytes) {
        ts_convert(values + row * width, TS_F32, stored, dtype, width);
        EXPECT(memcmp(stored + element * width, poison, element * gap) == 0, "row %zu runs into its gap", row);
    }
    return values;
}

static void a_fill_is_uniform_and_stays_in_its_view(void **state) {
    (void)state;
    const ts_dtype dtypes[] = {TS_F32, TS_BF16, TS_F16};
    const int sizes[][2] = {{1, 70001}, {301, 255}, {20000, 3}, {128, 512}};
    for (int i = 0; i < COUNT_OF(dtypes) * COUNT_OF(sizes); i++) {
        ts_dtype dtype = dtypes[i / COUNT_OF(sizes)];
        int rows = sizes[i % COUNT_OF(sizes)][0];
        int width = sizes[i % COUNT_OF(sizes)][1];
        name_case("%s, %d x %d", ts_dtype_name(dtype), rows, width);
        const float *values = filled(dtype, rows, width, i);
        for (int j = 0; j < rows * width; j++) {
            EXPECT(values[j] >= -1 && values[j] <= 3, "value %d is %g", j, values[j]);
        }
        expect_moments(values, (size_t)rows * width, 1, 2 / sqrt(3));
        end_case();
    }
}

static void a_seed_decides_the_fill_on_every_device(void **state) {
    (void)state;
    enum {
        COUNT = 5000
    };
    ts_device *cpu;
    EXPECT_OK(ts_device_create(&(ts_device_options){.kind = TS_DEVICE_CPU, .threads = 1}, &cpu));
    float *expected = HOST_ARRAY(float, COUNT);
    ts_random_fill(cpu, (ts_view){expected, TS_F32, COUNT}, 1, COUNT, 1, 2, 7);
    ts_device_destroy(cpu);
    expect_same_bits("the same seed", filled(TS_F32, 1, COUNT, 7), expected, COUNT);
    const float *other = filled(TS_F32, 1, COUNT, 8);
    int shared = 0;
    for (int i = 0; i < COUNT; i++) {
        shared += other[i] == expected[i];
    }
    EXPECT(shared < 3, "%d values are the same under another seed", shared);
}

/* Multiplying the identity shows every weight, whatever the layout. */
static void a_matrix_has_no_mean_and_the_deviation_asked_for(void **state) {
    (void)state;
    enum {
        MEMBERS = 3,
        OUTPUTS = 200,
        INPUTS = 128
    };
    const struct {
        int bits;
        ts_dtype stored, activations;
    } cases[] = {{16, TS_BF16, TS_BF16}, {8, TS_BF16, TS_BF16}, {4, TS_BF16, TS_BF16},
                 {16, TS_F16, TS_F32},   {8, TS_F32, TS_F32},   {4, TS_F16, TS_F32}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        name_case("%d bits, stored as %s", cases[i].bits, ts_dtype_name(cases[i].stored));
        ts_matrix *matrix = ts_matrix_create(
            test_arena(),
            &(ts_matrix_shape){MEMBERS, OUTPUTS, INPUTS,
                               .format = TS_MATRIX_FORMAT(ts_integer_encoding(cases[i].bits), cases[i].stored),
                               .activations = cases[i].activations});
        ts_random_matrix(test_device(), matrix, 0.02F, i);
        float *identity = HOST_ARRAY(float, (size_t)INPUTS *INPUTS);
        for (int row = 0; row < INPUTS; row++) {
            identity[row * INPUTS + row] = 1;
        }
        table in = table_of(cases[i].activations, INPUTS, INPUTS, identity);
        table out = blank_table(TS_F32, INPUTS, MEMBERS * OUTPUTS);
        ts_op_matmul(test_device(),
                     &(ts_matmul_params){out.view, in.view, matrix, .rows = INPUTS, .out_step = OUTPUTS});
        expect_moments(read_table(&out), (size_t)INPUTS * MEMBERS * OUTPUTS, 0, 0.02);
        end_case();
    }
}

static void bad_fills_are_refused(void **state) {
    (void)state;
    ts_random_fill(test_device(), (ts_view){device_zeroed(16), TS_I32, 4}, 1, 4, 0, 1, 0);
    EXPECT_EQUAL(ts_device_sync(test_device()), TS_INVALID);
    ts_random_fill(test_device(), (ts_view){device_zeroed(32), TS_F32, 2}, 2, 4, 0, 1, 0);
    EXPECT_EQUAL(ts_device_sync(test_device()), TS_INVALID);
}

static void a_counting_device_fills_and_measures_nothing(void **state) {
    (void)state;
    ts_device *device;
    ts_arena *arena;
    EXPECT_OK(ts_device_create_counting(&(ts_device_options){.kind = TS_DEVICE_CUDA}, &device));
    EXPECT_OK(ts_arena_create(device, &arena));
    ts_random_fill(device, ts_arena_view(arena, TS_F32, 64, 64), 64, 64, 0, 1, 0);
    ts_matrix_shape shape = {1, 64, 64, .format = TS_MATRIX_FORMAT(TS_INT4, TS_BF16), .activations = TS_BF16};
    ts_random_matrix(device, ts_matrix_create(arena, &shape), 1, 0);
    EXPECT_OK(ts_device_sync(device));
    double speed;
    EXPECT_EQUAL(ts_measure_bandwidth(device, &speed), TS_INVALID);
    ts_arena_destroy(arena);
    ts_device_destroy(device);
}

static void add_one(void *total) {
    const float *one = (float *)total + 1;
    ts_op_norm(test_device(), &(ts_norm_params){.out = {(float *)total + 2, TS_F32, 1},
                                                .in = {total, TS_F32, 1},
                                                .addend = one,
                                                .weight = one,
                                                .rows = 1,
                                                .width = 1});
}

static void each_timing_replays_its_own_work(void **state) {
    (void)state;
    const float start[] = {0, 1, 0};
    float *totals[] = {upload(start, sizeof start), upload(start, sizeof start)};
    for (int i = 0; i < COUNT_OF(totals); i++) {
        ts_timing timing = {NAN, NAN};
        EXPECT_OK(ts_measure_replays(test_device(), add_one, totals[i], &timing));
        EXPECT_TRUE(timing.least >= 0 && timing.least <= timing.median && isfinite(timing.median));
        EXPECT_TRUE(*(float *)download(totals[i], sizeof(float)) == 1 + TS_TIMED_REPLAYS);
    }
}

static void queue_a_mistake(void *context) {
    ts_op_layout(context, &(ts_batch){.row_count = 1});
}

static void a_timing_reports_the_failure_of_its_work(void **state) {
    (void)state;
    ts_timing timing;
    EXPECT_EQUAL(ts_measure_replays(test_device(), queue_a_mistake, test_device(), &timing), TS_INVALID);
    EXPECT_TRUE(strstr(ts_error_message(), "layout") != NULL);
}

static void the_bandwidth_is_a_number(void **state) {
    (void)state;
    double speed = NAN;
    EXPECT_OK(ts_measure_bandwidth(test_device(), &speed));
    EXPECT_TRUE(speed > 0 && isfinite(speed));
    print_message("%.3f TB/s\n", speed / 1e12);
}

static void close_cublas(void *cublas) {
    ts_cublas_close(cublas);
}

static void cublas_multiplies_as_a_matrix_does(void **state) {
    (void)state;
    enum {
        ROWS = 5,
        OUTPUTS = 48,
        INPUTS = 64
    };
    ts_cublas *cublas;
    ts_status status = ts_cublas_open(test_device(), &cublas);
    if (status == TS_UNAVAILABLE) {
        print_message("%s\n", ts_error_message());
        skip();
    }
    EXPECT_OK(status);
    defer(close_cublas, cublas);
    table in = random_table(TS_BF16, ROWS, INPUTS);
    table weights = random_table(TS_BF16, OUTPUTS, INPUTS);
    table out = blank_table(TS_BF16, ROWS, OUTPUTS);
    ts_cublas_matmul(cublas, &(ts_cublas_params){out.view, in.view, weights.view, ROWS, OUTPUTS, INPUTS});
    float expected[ROWS * OUTPUTS] = {0};
    for (int i = 0; i < ROWS * OUTPUTS; i++) {
        for (int column = 0; column < INPUTS; column++) {
            expected[i] += in.values[i / OUTPUTS * INPUTS + column] * weights.values[i % OUTPUTS * INPUTS + column];
        }
    }
    expect_close("the product", read_table(&out), expected, COUNT_OF(expected), (tolerance){0.1F, 0.01F});
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(a_fill_is_uniform_and_stays_in_its_view),
        HARNESS_TEST(a_seed_decides_the_fill_on_every_device),
        HARNESS_TEST(a_matrix_has_no_mean_and_the_deviation_asked_for),
        HARNESS_TEST(bad_fills_are_refused),
        HARNESS_TEST(a_counting_device_fills_and_measures_nothing),
        HARNESS_TEST(each_timing_replays_its_own_work),
        HARNESS_TEST(a_timing_reports_the_failure_of_its_work),
        HARNESS_TEST(the_bandwidth_is_a_number),
        HARNESS_TEST(cublas_multiplies_as_a_matrix_does),
    };
    return run_on_device(argc, argv, DEFAULT_KERNELS, tests, COUNT_OF(tests));
}
