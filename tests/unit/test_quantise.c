/* The quantiser's error, and what it makes of extreme and non-finite weights. */
#include "common/weights/quantise.h"

#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    GROUP = TS_INT4_GROUP,
    ROWS = 500, /* enough for several threads */
    COLUMNS = 37 * GROUP,
    COUNT = ROWS * COLUMNS,
};

static float weights[COUNT];
static float restored[COUNT];

static void draw_normal_weights(void) {
    unsigned short seed[3] = {1, 2, 3};
    for (int i = 0; i < COUNT; i++) {
        double radius = sqrt(-2 * log(1 - erand48(seed)));
        weights[i] = (float)(0.02 * radius * cos(2 * M_PI * erand48(seed)));
    }
}

/* Fills `restored`. The source is stored as `dtype`, in unaligned rows with gaps, and `weights` are rounded to match.
 */
static void round_trip(int bits, ts_dtype dtype) {
    size_t stride = COLUMNS * ts_dtype_size(dtype) + 1;
    char *stored = test_malloc(ROWS * stride);
    for (int row = 0; row < ROWS; row++) {
        ts_convert(stored + row * stride, dtype, weights + row * COLUMNS, TS_F32, COLUMNS);
        ts_convert(weights + row * COLUMNS, TS_F32, stored + row * stride, dtype, COLUMNS);
    }
    void *buffer = test_malloc(ts_quantised_bytes(ROWS, COLUMNS, bits));
    ts_matrix_rows out;
    assert_int_equal(
        ts_quantise(&(ts_matrix_rows){stored, stride, .dtype = dtype, .rows = ROWS}, COLUMNS, bits, buffer, &out),
        TS_OK);
    for (int i = 0; i < COUNT; i++) {
        int column = i % COLUMNS;
        const uint8_t *values = (const uint8_t *)out.values + i / COLUMNS * out.value_stride;
        const char *scales = (const char *)out.scales + i / COLUMNS * out.scale_stride;
        float scale;
        ts_convert(&scale, TS_F32, scales + column / GROUP * ts_dtype_size(out.dtype), out.dtype, 1);
        int level = bits == 8 ? values[column] - 128 : (values[column / 2] >> column % 2 * 4 & 15) - 8;
        restored[i] = (float)level * scale;
    }
    test_free(buffer);
    test_free(stored);
}

static double largest_of(int first) {
    double largest = 0;
    for (int i = first; i < first + GROUP; i++) {
        largest = fmax(largest, fabsf(weights[i]));
    }
    return largest;
}

static double relative_error(int first, int count) {
    double error = 0;
    double size = 0;
    for (int i = first; i < first + count; i++) {
        error += pow((double)restored[i] - weights[i], 2);
        size += pow(weights[i], 2);
    }
    return sqrt(error / size);
}

static void int8_is_within_half_a_step(void **state) {
    (void)state;
    for (ts_dtype dtype = TS_F32; dtype <= TS_BF16; dtype++) {
        draw_normal_weights();
        round_trip(8, dtype);
        for (int i = 0; i < COUNT; i++) {
            assert_true(fabsf(restored[i] - weights[i]) <= 0.505 * largest_of(i - i % GROUP) / 127);
        }
    }
}

/* Scaling by the largest magnitude alone, to 15 levels, leaves 0.097 of normal weights; with a sign, to 16, 0.086. */
static void int4_beats_scaling_by_the_largest_weight(void **state) {
    (void)state;
    draw_normal_weights();
    round_trip(4, TS_BF16);
    assert_true(relative_error(0, COUNT) < 0.082);
    for (int first = 0; first < COUNT; first += GROUP) {
        assert_true(relative_error(first, GROUP) < 0.2);
    }
}

static void weights_on_sixteen_levels_come_back_exactly(void **state) {
    (void)state;
    for (int i = 0; i < COUNT; i++) {
        weights[i] = (float)(i * 7 % 16 - 8) * (i / GROUP % 2 ? 0.375F : -20.0F);
    }
    round_trip(4, TS_F32);
    assert_true(relative_error(0, COUNT) == 0);
}

static void extreme_weights_touch_only_their_own_group(void **state) {
    (void)state;
    static const float magnifiers[] = {0, 1e-40F, 1e-30F, FLT_MAX};
    static const float spoilers[] = {NAN, -NAN, INFINITY, -INFINITY};
    for (int bits = 4; bits <= 8; bits += 4) {
        draw_normal_weights();
        for (int i = 0; i < 4 * GROUP; i++) {
            weights[i] *= magnifiers[i / GROUP];
        }
        for (int i = 0; i < 4; i++) {
            weights[(4 + i) * GROUP + 9 * i] = spoilers[i];
        }
        round_trip(bits, TS_F32);
        for (int i = 0; i < 2 * GROUP; i++) {
            assert_true(restored[i] == 0);
        }
        assert_true(relative_error(2 * GROUP, GROUP) < 0.2 && relative_error(3 * GROUP, GROUP) < 0.2);
        for (int i = 4 * GROUP; i < 8 * GROUP; i++) {
            assert_true(isnan(restored[i]));
        }
        assert_true(relative_error(8 * GROUP, COUNT - 8 * GROUP) < 0.082);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(int8_is_within_half_a_step),
        cmocka_unit_test(int4_beats_scaling_by_the_largest_weight),
        cmocka_unit_test(weights_on_sixteen_levels_come_back_exactly),
        cmocka_unit_test(extreme_weights_touch_only_their_own_group),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
