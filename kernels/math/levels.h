/* What the codes of quantised weights mean, before their scales. */
#ifndef TS_KERNELS_MATH_LEVELS_H
#define TS_KERNELS_MATH_LEVELS_H

#include "kernels/base/float_bits.h"
#include "kernels/matrix.h"

enum {
    TS_ZERO_POINT_MASK = 15, /* of the bits of a TS_UINT4 scale */
    TS_TILE_SCALE_CUT = 12,  /* the low bits of a float32 scale that tiles round away */
};

/* A sign, an exponent and a mantissa, with subnormals. `unit` is half the least value above zero. */
TS_INLINE float ts_small_float(int code, int exponent_bits, int mantissa_bits, float unit) {
    int mantissa = code & ((1 << mantissa_bits) - 1);
    int exponent = code >> mantissa_bits & ((1 << exponent_bits) - 1);
    float size = (float)((exponent > 0 ? (1 << mantissa_bits) + mantissa : mantissa) << ts_max(exponent, 1)) * unit;
    return (code >> (exponent_bits + mantissa_bits) & 1) != 0 ? -size : size;
}

/* Only TS_UINT4 takes `zero_point`. E4M3's code for NaN reads as 480: a row that has it gets NaN for a factor. */
TS_INLINE float ts_level(ts_encoding encoding, int code, int zero_point) {
    return encoding == TS_FP8   ? ts_small_float(code, 4, 3, 0x1p-10F)
           : encoding == TS_FP4 ? ts_small_float(code, 2, 1, 0.25F)
                                : (float)(code - (encoding == TS_UINT4  ? zero_point
                                                  : encoding == TS_INT8 ? 128
                                                                        : 8));
}

/* The code of a column in a row of values that are packed as in ts_matrix_rows. */
TS_INLINE int ts_code_at(const void *values, int bits, size_t column) {
    const uint8_t *bytes = (const uint8_t *)values;
    return bits == 8 ? bytes[column] : bytes[column / 2] >> column % 2 * 4 & 15;
}

typedef struct ts_group_scale {
    float scale;
    int zero_point;
} ts_group_scale;

/* Takes a held scale apart. */
TS_INLINE ts_group_scale ts_open_scale(ts_encoding encoding, float held) {
    uint32_t bits = ts_float_bits(held);
    int zero_point = encoding == TS_UINT4 ? (int)(bits & TS_ZERO_POINT_MASK) : 0;
    ts_group_scale out = {ts_bits_float(bits - zero_point), zero_point};
    return out;
}

TS_INLINE float ts_with_zero_point(float scale, int zero_point) {
    return ts_bits_float((ts_float_bits(scale) & ~(uint32_t)TS_ZERO_POINT_MASK) | zero_point);
}

#endif
