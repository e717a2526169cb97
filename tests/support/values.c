/* Random numbers, tables and comparisons. Rounding is done here, apart from the kernels' own. */
#include "tests/support/values.h"

#include <math.h>
#include <string.h>

enum {
    GAP_COLUMNS = 8 /* keeps rows as aligned as they would be without it */
};

static uint64_t random_state;

void restart_random(void) {
    random_state = 0;
}

/* The high half of Knuth's 64-bit linear congruential generator. */
static uint32_t random_bits(void) {
    random_state = random_state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint32_t)(random_state >> 32);
}

int random_below(int bound) {
    return (int)((uint64_t)random_bits() * (uint64_t)bound >> 32);
}

float random_float(void) {
    return ((float)random_bits() * 0x1p-31F - 1) * sqrtf(3);
}

float *random_floats(size_t count, float deviation) {
    float *values = HOST_ARRAY(float, count);
    for (size_t i = 0; i < count; i++) {
        values[i] = deviation * random_float();
    }
    return values;
}

static uint32_t bits_of(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* `value` is finite, and within the type's range. */
static float store_f16(void *out, float value) {
    int exponent = fabsf(value) < 0x1p-14F ? -14 : ilogbf(value);
    float units = nearbyintf(ldexpf(fabsf(value), 10 - exponent)); /* of the last place, the leading bit included */
    uint16_t bits = (uint16_t)((value < 0 ? 0x8000 : 0) + ((exponent + 14) << 10) + (int)units);
    memcpy(out, &bits, sizeof bits);
    return ldexpf(value < 0 ? -units : units, exponent - 10);
}

static float store_bf16(void *out, float value) {
    uint32_t bits = bits_of(value);
    bits = (bits + (isnan(value) ? 0 : 0x7fff + (bits >> 16 & 1))) & 0xffff0000;
    uint16_t high = (uint16_t)(bits >> 16);
    memcpy(out, &high, sizeof high);
    memcpy(&value, &bits, sizeof value);
    return value;
}

float store_value(void *out, ts_dtype dtype, float value) {
    if (dtype == TS_F32) {
        memcpy(out, &value, sizeof value);
        return value;
    }
    return dtype == TS_BF16 ? store_bf16(out, value) : store_f16(out, value);
}

float round_to(ts_dtype dtype, float value) {
    float unused = 0;
    return store_value(&unused, dtype, value);
}

float *to_floats(const void *values, ts_dtype dtype, size_t count) {
    float *floats = HOST_ARRAY(float, count);
    ts_convert(floats, TS_F32, values, dtype, count);
    return floats;
}

table blank_table(ts_dtype dtype, int rows, int width) {
    int stride = width + GAP_COLUMNS;
    return (table){{device_poisoned(ts_dtype_size(dtype) * rows * stride), dtype, stride}, rows, width, NULL};
}

table table_of(ts_dtype dtype, int rows, int width, const float *values) {
    int stride = width + GAP_COLUMNS;
    size_t size = ts_dtype_size(dtype);
    uint8_t *stored = host_poisoned(size * rows * stride);
    float *rounded = HOST_ARRAY(float, (size_t)rows *width);
    for (size_t row = 0; row < (size_t)rows; row++) {
        for (int column = 0; column < width; column++) {
            size_t index = row * width + column;
            rounded[index] = store_value(stored + (row * stride + column) * size, dtype, values[index]);
        }
    }
    return (table){{upload(stored, size * rows * stride), dtype, stride}, rows, width, rounded};
}

table random_table(ts_dtype dtype, int rows, int width) {
    return table_of(dtype, rows, width, random_floats((size_t)rows * width, 1));
}

float *read_table(const table *source) {
    ts_view view = source->view;
    size_t count = (size_t)source->rows * view.stride;
    float *values = to_floats(download(view.data, count * ts_dtype_size(view.dtype)), view.dtype, count);
    for (size_t row = 0; row < (size_t)source->rows; row++) {
        const float *first = values + row * view.stride;
        expect_untouched("columns beyond the row", first + source->width, view.stride - source->width);
        memmove(values + row * source->width, first, source->width * sizeof *values);
    }
    return values;
}

tolerance stored_within(ts_dtype dtype, float bound) {
    return (tolerance){bound, bound + (dtype == TS_BF16 ? 0x1p-8F : 0)};
}

void expect_close(const char *what, const float *actual, const float *expected, size_t count, tolerance allowed) {
    for (size_t i = 0; i < count; i++) {
        float bound = allowed.absolute + allowed.relative * fabsf(expected[i]);
        bool close = isinf(expected[i]) ? actual[i] == expected[i] : fabsf(actual[i] - expected[i]) <= bound;
        EXPECT(close, "%s[%zu of %zu] is %.9g, not within %g of %.9g", what, i, count, actual[i], bound, expected[i]);
    }
}

void expect_same_bits(const char *what, const float *actual, const float *expected, size_t count) {
    for (size_t i = 0; i < count; i++) {
        EXPECT(!isnan(actual[i]) && bits_of(actual[i]) == bits_of(expected[i]),
               "%s[%zu of %zu] is %.9g, not exactly %.9g", what, i, count, actual[i], expected[i]);
    }
}

void expect_same_ints(const char *what, const int32_t *actual, const int32_t *expected, size_t count) {
    for (size_t i = 0; i < count; i++) {
        EXPECT(actual[i] == expected[i], "%s[%zu of %zu] is %d, not %d", what, i, count, actual[i], expected[i]);
    }
}

void expect_untouched(const char *what, const float *actual, size_t count) {
    for (size_t i = 0; i < count; i++) {
        EXPECT(bits_of(actual[i]) >> 16 == POISON, "%s[%zu of %zu] was overwritten with %g", what, i, count, actual[i]);
    }
}

int best_first(const void *left, const void *right, void *row) {
    const float *logits = row;
    int a = *(const int32_t *)left;
    int b = *(const int32_t *)right;
    return logits[a] == logits[b] ? a - b : logits[a] > logits[b] ? -1 : 1;
}
