/* Writes random matrices as a checkpoint would hold them, and checks products. */
#include "tests/kernels/matrices.h"

#include <math.h>
#include <string.h>

enum {
    SPARE_BYTES = 3, /* before each row of a source, so that none is aligned */
    /* Of a larger matrix, a row's product is worked out for a random sample of about this many weights. */
    CHECKED_WEIGHTS = 1 << 20,
};

/* The levels are worked out here, so that they check kernels/math/levels.h. */
static float level_of(ts_encoding encoding, int code, int zero_point) {
    static const float E2M1[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    if (encoding == TS_FP8) {
        int exponent = code % 128 / 8;
        float size = exponent == 0 ? (float)(code % 8) / 512 : ldexpf(1 + (float)(code % 8) / 8, exponent - 7);
        return code >= 128 ? -size : size;
    }
    return encoding != TS_FP4 ? (float)(code - zero_point) : code >= 8 ? -E2M1[code - 8] : E2M1[code];
}

/* It has 12 significant bits, which every device keeps. FP8's is the same in any TS_FP8_ROWS aligned rows. */
static float wide_scale(const ts_matrix_shape *shape, int row, int column) {
    if (shape->format.encoding == TS_FP4) {
        return level_of(TS_FP8, random_below(16) == 0 ? random_below(8) : 48 + random_below(16), 0) *
               (random_below(16) == 0 ? -1.0F : 1.0F);
    }
    int block = row / shape->outputs * shape->outputs + row % shape->outputs / TS_FP8_ROWS;
    int draw =
        shape->format.encoding == TS_FP8 ? (block * 1237 + column / TS_INT4_GROUP * 701) % 2048 : random_below(2048);
    int exponent = shape->format.encoding == TS_FP8 ? -19 : -14 - ilogbf(sqrtf((float)shape->inputs));
    return ldexpf((float)(2048 + draw), exponent);
}

static void draw_wide_row(const ts_matrix_shape *shape, int row, uint8_t *values, uint8_t *scales, float *factor,
                          float *weights) {
    ts_encoding encoding = shape->format.encoding;
    int bits = ts_encoding_bits(encoding);
    bool is_rounded = on_gpu() && !on_portable_kernels() && suits_tensor_cores(shape);
    *factor = ts_has_factors(encoding)
                  ? (3 + random_float()) / (encoding == TS_FP4 ? 9 : 2) / sqrtf((float)shape->inputs)
                  : 1;
    float scale = 0;
    int zero_point = 0;
    for (int c = 0; c < shape->inputs; c++) {
        if (c % ts_scale_columns(encoding) == 0) {
            scale = wide_scale(shape, row, c);
            zero_point = encoding == TS_UINT4 ? random_below(16) : 0;
            memcpy(scales, &scale, sizeof scale);
            scales[0] |= zero_point;
            scales += sizeof scale;
        }
        int code = random_below(1 << bits);
        values[c * bits / 8] |= code << c * bits % 8;
        weights[c] = round_to(is_rounded ? TS_BF16 : TS_F32, level_of(encoding, code, zero_point) * scale) * *factor;
    }
}

static void draw_row(const ts_matrix_shape *shape, uint8_t *values, uint8_t *scales, float *weights) {
    size_t size = ts_dtype_size(shape->format.dtype);
    float deviation = 1 / sqrtf((float)shape->inputs);
    float scale = 0;
    int bits = ts_encoding_bits(shape->format.encoding);
    int half = (1 << bits) / 2;
    for (int c = 0; c < shape->inputs; c++) {
        if (bits == 0) {
            weights[c] = store_value(values + c * size, shape->format.dtype, deviation * random_float());
            continue;
        }
        if (c % TS_INT4_GROUP == 0) {
            scale = store_value(scales + c / TS_INT4_GROUP * size, shape->format.dtype,
                                deviation * (3 + random_float()) / (1.75F * (float)half));
        }
        int code = random_below(2 * half);
        values[c * bits / 8] |= code << c * bits % 8;
        weights[c] = (float)(code - half) * round_to(shape->activations, scale);
    }
    for (int c = 0; c < shape->inputs; c++) {
        weights[c] = round_to(shape->activations, weights[c]);
    }
}

static void write_rows(ts_matrix *matrix, const ts_matrix_shape *shape, int member, int first_row, int rows,
                       float *member_weights) {
    size_t size = ts_dtype_size(shape->format.dtype);
    int bits = ts_encoding_bits(shape->format.encoding);
    size_t value_stride = SPARE_BYTES + (bits != 0 ? (size_t)shape->inputs / 8 * bits : shape->inputs * size);
    size_t scale_stride = SPARE_BYTES + shape->inputs / ts_scale_columns(shape->format.encoding) * size;
    uint8_t *values = HOST_ARRAY(uint8_t, rows * value_stride) + SPARE_BYTES;
    uint8_t *scales = HOST_ARRAY(uint8_t, rows * scale_stride) + SPARE_BYTES;
    float *factors = HOST_ARRAY(float, rows);
    for (int row = 0; row < rows; row++) {
        float *weights = member_weights + (size_t)(first_row + row) * shape->inputs;
        if (ts_has_wide_scales(shape->format.encoding)) {
            draw_wide_row(shape, first_row + row, values + row * value_stride, scales + row * scale_stride,
                          &factors[row], weights);
        } else {
            draw_row(shape, values + row * value_stride, scales + row * scale_stride, weights);
        }
    }
    ts_matrix_rows source = {values, value_stride, bits != 0 ? scales : NULL, scale_stride, shape->format.dtype,
                             rows,   factors};
    ts_matrix_write(test_device(), matrix, member, first_row, &source);
}

static int rows_of(const ts_matrix_shape *shape) {
    return shape->gated ? 2 * shape->outputs : shape->outputs;
}

test_matrix random_matrix(ts_matrix_shape shape) {
    ts_matrix *matrix = ts_matrix_create(test_arena(), &shape);
    EXPECT_OK(ts_device_sync(test_device()));
    int rows = rows_of(&shape);
    size_t member_size = (size_t)rows * shape.inputs;
    float *weights = HOST_ARRAY(float, shape.count *member_size);
    for (int member = 0; member < shape.count; member++) {
        int split = rows / 3; /* two writes, the later rows first */
        write_rows(matrix, &shape, member, split, rows - split, weights + member * member_size);
        if (split > 0) {
            write_rows(matrix, &shape, member, 0, split, weights + member * member_size);
        }
    }
    return (test_matrix){shape, matrix, weights};
}

test_matrix *random_narrowed_stack(ts_matrix_shape shape) {
    ts_matrix *matrix = ts_matrix_create(test_arena(), &shape);
    EXPECT_OK(ts_device_sync(test_device()));
    test_matrix *members = HOST_ARRAY(test_matrix, shape.count);
    for (int member = 0; member < shape.count; member++) {
        ts_matrix_shape own = shape;
        if ((shape.narrow.phase + member) % shape.narrow.period >= shape.narrow.full) {
            own.outputs = shape.narrow.outputs;
            own.inputs = shape.narrow.inputs;
        }
        float *weights = HOST_ARRAY(float, (size_t)rows_of(&own) * own.inputs + 1);
        if (rows_of(&own) > 0) {
            write_rows(matrix, &own, member, 0, rows_of(&own), weights);
        }
        members[member] = (test_matrix){own, matrix, weights};
    }
    return members;
}

const char *describe_matrix(const ts_matrix_shape *shape) {
    return format_text("%d x [%d, %d]%s %s stored as %s, with %s activations", shape->count, shape->outputs,
                       shape->inputs, shape->gated ? " gated" : "", ts_weight_format_name(shape->format),
                       ts_dtype_name(shape->format.dtype), ts_dtype_name(shape->activations));
}

bool suits_tensor_cores(const ts_matrix_shape *shape) {
    return shape->activations == TS_BF16 && shape->inputs % 32 == 0;
}

static double dot(const float *a, const float *b, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) {
        sum += (double)a[i] * b[i];
    }
    return sum;
}

void expect_product(const char *what, const test_matrix *matrix, int member, const float *in, const float *actual,
                    ts_dtype dtype) {
    const ts_matrix_shape *shape = &matrix->shape;
    size_t inputs = shape->inputs;
    const float *weights = matrix->weights + (size_t)member * rows_of(shape) * inputs;
    int one_in = 1 + (int)(rows_of(shape) * inputs / CHECKED_WEIGHTS);
    float *expected = to_floats(actual, TS_F32, shape->outputs); /* outputs that are left out must still be numbers */
    for (int r = random_below(one_in); r < shape->outputs; r += one_in) {
        double sum = dot(weights + r * inputs, in, shape->inputs);
        if (shape->gated) {
            sum *= dot(weights + (shape->outputs + r) * inputs, in, shape->inputs) / (1 + exp(-sum));
        }
        expected[r] = (float)sum;
    }
    /* Tensor cores truncate as they add. Weights that were not rounded to BF16 would be off by several times more. */
    expect_close(what, actual, expected, shape->outputs,
                 stored_within(dtype, shape->activations == TS_BF16 ? 2e-4F : 3e-5F));
}
