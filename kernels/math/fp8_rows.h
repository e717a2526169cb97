/* A token's row in an FP8 cache: E4M3 codes for its first `coded` values, the rest as BF16, and a scale for each group
 * of codes. A scale is a power of two that the group's own largest value sets, and is stored as float32's exponent
 * byte. So no calibration is needed, no other token matters, and every value that is read back is exact in BF16. */
#ifndef TS_KERNELS_MATH_FP8_ROWS_H
#define TS_KERNELS_MATH_FP8_ROWS_H

#include "kernels/math/formulas.h"

enum {
    TS_FP8_GROUP = 64,
    TS_NAN_SCALE = 255 /* of a group that is not finite, all of which then reads as NaN */
};

/* These three give bytes from the row's start. */
TS_INLINE int ts_fp8_tail_offset(int coded) {
    return ts_round_up(coded, 2);
}

TS_INLINE int ts_fp8_scales_offset(int width, int coded) {
    return ts_fp8_tail_offset(coded) + 2 * (width - coded);
}

TS_INLINE int ts_fp8_row_bytes(int width, int coded) {
    return ts_round_up(ts_fp8_scales_offset(width, coded) + ts_ceil_div(coded, TS_FP8_GROUP), 16);
}

TS_INLINE int ts_exponent_byte(float value) {
    return (int)(ts_float_bits(value) >> 23 & 255U);
}

/* From the highest exponent byte in a group. Its largest code is then from 128 to 256, and its least is still normal
 * in BF16. */
TS_INLINE int ts_fp8_scale_for(int highest_exponent) {
    return highest_exponent == 255 ? TS_NAN_SCALE : ts_max(highest_exponent - 7, 10);
}

/* Rounds to nearest even. */
TS_INLINE uint32_t ts_fp8_code(float value, int scale) {
    if (scale == TS_NAN_SCALE) {
        return 0;
    }
    float size = fabsf(value) * ts_bits_float((uint32_t)(254 - scale) << 23);
    uint32_t bits = ts_float_bits(size);
    uint32_t code = size < 0x1p-6F ? (uint32_t)rintf(size * 0x1p9F)
                                   : ((bits + 0x7ffffU + (bits >> 20 & 1U)) >> 20) - ((127U - 7U) << 3);
    return code | (ts_float_bits(value) >> 24 & 0x80U);
}

/* Only the low byte of `code` counts. In float32's fields it is its value times 2^-120, even if it is subnormal. */
TS_INLINE float ts_fp8_value(uint32_t code, int scale) {
    return ts_bits_float((code & 0x80U) << 24 | (code & 0x7fU) << 20) * 0x1p120F * ts_bits_float((uint32_t)scale << 23);
}

TS_INLINE uint8_t *ts_fp8_row(const ts_fp8_layer *layer, int slot) {
    return (uint8_t *)layer->rows.data + (size_t)slot * layer->rows.stride;
}

TS_INLINE float ts_fp8_row_value(const ts_fp8_layer *layer, const uint8_t *row, int column) {
    int coded = layer->coded;
    return column < coded
               ? ts_fp8_value(row[column], row[ts_fp8_scales_offset(layer->width, coded) + column / TS_FP8_GROUP])
               : ts_widen_bf16(((const uint16_t *)(row + ts_fp8_tail_offset(coded)))[column - coded]);
}

/* What attention does first, if its cache is FP8 and it reads every key from working memory. */
TS_INLINE ts_sync_fp8_params ts_sync_before(const ts_attention_params *params) {
    ts_sync_fp8_params sync = {params->cache, params->fp8, params->batch, params->first_row, params->window};
    return sync;
}

/* The indices of a span's sequence that are expanded: none if the span has no row from `first_row` on. */
TS_INLINE ts_key_range ts_expanded_keys(const ts_sync_fp8_params *params, const ts_span *span) {
    int first = ts_max(span->first_row, params->first_row);
    ts_key_range keys = {0, 0};
    if (first < ts_min(span->first_row + span->rows, params->batch.row_count)) {
        keys.first = params->window > 0 ? ts_max(span->prefix - params->window + 1, 0) : 0;
        keys.end = span->prefix + first - span->first_row;
    }
    return keys;
}

#endif
