/* The inner loops in plain C. Sums run in eight independent lanes, which compilers turn into whatever vectors the
 * processor has. */
#include "kernels/base/arithmetic.h"
#include "kernels/cpu/loops.h"
#include "kernels/math/levels.h"

enum {
    LANES = 8,
    CHUNK = 8 * TS_INT4_GROUP
};

static float weight_of(const ts_dot_rows *rows, int code, ts_group_scale group) {
    float weight = ts_level(rows->encoding, code, group.zero_point) * group.scale;
    return rows->round_to_bf16 ? ts_rounded_to_bf16(weight) : weight;
}

static void decode_nibbles(const ts_dot_rows *rows, const unsigned char *bytes, ts_group_scale group, float *out) {
    float levels[16];
    for (int nibble = 0; nibble < 16; nibble++) {
        levels[nibble] = weight_of(rows, nibble, group);
    }
    for (int column = 0; column < ts_scale_columns(rows->encoding); column += 2) {
        out[column] = levels[bytes[column / 2] & 15U];
        out[column + 1] = levels[bytes[column / 2] >> 4];
    }
}

static void decode_bytes(const ts_dot_rows *rows, const unsigned char *bytes, ts_group_scale group, float *out) {
    for (int column = 0; column < TS_INT4_GROUP; column++) {
        out[column] = weight_of(rows, bytes[column], group);
    }
}

/* Weights `first` to first + count - 1 of a row, as floats. */
static void decode(const ts_dot_rows *rows, int row, int first, int count, float out[CHUNK]) {
    const unsigned char *bytes = rows->values[row];
    if (rows->encoding == TS_PLAIN) {
        ts_convert(out, TS_F32, bytes + (size_t)first * ts_dtype_size(rows->dtype), rows->dtype, count);
        return;
    }
    int step = ts_scale_columns(rows->encoding);
    for (int start = 0; start < count; start += step) {
        ts_group_scale group =
            ts_open_scale(rows->encoding, ts_load(rows->scales[row], rows->dtype, (first + start) / step));
        if (ts_encoding_bits(rows->encoding) == 4) {
            decode_nibbles(rows, bytes + (first + start) / 2, group, out + start);
        } else {
            decode_bytes(rows, bytes + first + start, group, out + start);
        }
    }
}

static void add_products(float lanes[restrict LANES], const float *weights, const float *input, int count) {
    int column = 0;
    for (; column + LANES <= count; column += LANES) {
        for (int lane = 0; lane < LANES; lane++) {
            lanes[lane] += weights[column + lane] * input[column + lane];
        }
    }
    for (; column < count; column++) {
        lanes[column % LANES] += weights[column] * input[column];
    }
}

static void dots(const ts_dot_rows *rows, const float *const *inputs, int count, float (*out)[TS_DOT_ROWS]) {
    float weights[CHUNK] = {0};
    for (int row = 0; row < TS_DOT_ROWS; row++) {
        float lanes[TS_DOT_INPUTS][LANES] = {0};
        for (int first = 0; first < rows->width; first += CHUNK) {
            int columns = ts_min(CHUNK, rows->width - first);
            decode(rows, row, first, columns, weights);
            for (int i = 0; i < count; i++) {
                add_products(lanes[i], weights, inputs[i] + first, columns);
            }
        }
        for (int i = 0; i < count; i++) {
            out[i][row] = 0.0F;
            for (int lane = 0; lane < LANES; lane++) {
                out[i][row] += lanes[i][lane];
            }
        }
    }
}

static void add_weighted(float *restrict sum, int width, const void *const *rows, ts_dtype dtype, const float *weights,
                         int count) {
    for (int j = 0; j < count; j++) {
        for (int column = 0; column < width; column++) {
            sum[column] += weights[j] * ts_load(rows[j], dtype, column);
        }
    }
}

const ts_cpu_loops *ts_portable_loops(void) {
    static const ts_cpu_loops loops = {"portable", dots, add_weighted, NULL};
    return &loops;
}
