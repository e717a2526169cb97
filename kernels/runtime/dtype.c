#include "kernels/dtype.h"

#include "kernels/base/float_bits.h"

#include <string.h>

static const struct {
    const char *name;
    size_t size;
} DTYPES[] = {
    [TS_F32] = {"f32", 4}, [TS_BF16] = {"bf16", 2}, [TS_F16] = {"f16", 2},         [TS_I32] = {"i32", 4},
    [TS_I64] = {"i64", 8}, [TS_U8] = {"u8", 1},     [TS_F8_E4M3] = {"f8_e4m3", 1},
};

size_t ts_dtype_size(ts_dtype dtype) {
    return DTYPES[dtype].size;
}

const char *ts_dtype_name(ts_dtype dtype) {
    return DTYPES[dtype].name;
}

bool ts_dtype_is_float(ts_dtype dtype) {
    return dtype == TS_F32 || dtype == TS_BF16 || dtype == TS_F16;
}

static uint32_t f16_to_f32_bits(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000U) << 16;
    uint32_t bits = (uint32_t)(half & 0x7fffU) << 13;
    if ((half & 0x7c00U) == 0x7c00U) {
        return sign | bits | 0x7f800000U;
    }
    /* Read as a float, these bits are the value over 2^112, subnormal halves included. */
    return sign | ts_float_bits(ts_bits_float(bits) * 0x1p112F);
}

static inline uint32_t load_f32_bits(const unsigned char *in, ts_dtype dtype, size_t index) {
    if (dtype == TS_F32) {
        uint32_t bits;
        memcpy(&bits, in + index * sizeof bits, sizeof bits);
        return bits;
    }
    uint16_t half;
    memcpy(&half, in + index * sizeof half, sizeof half);
    return dtype == TS_BF16 ? (uint32_t)half << 16 : f16_to_f32_bits(half);
}

static inline uint16_t round_to_bf16(uint32_t bits) {
    bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
    return is_nan ? 0x7fc0U : (uint16_t)((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

void ts_convert(void *out, ts_dtype to, const void *in, ts_dtype from, size_t count) {
    unsigned char *bytes = out;
    if (to == from) {
        memcpy(out, in, count * ts_dtype_size(to));
    } else if (to == TS_F32) {
        for (size_t i = 0; i < count; i++) {
            uint32_t bits = load_f32_bits(in, from, i);
            memcpy(bytes + i * sizeof bits, &bits, sizeof bits);
        }
    } else {
        for (size_t i = 0; i < count; i++) {
            uint16_t half = round_to_bf16(load_f32_bits(in, from, i));
            memcpy(bytes + i * sizeof half, &half, sizeof half);
        }
    }
}

ts_view ts_view_from_column(ts_view view, int column) {
    view.data = (char *)view.data + (size_t)column * ts_dtype_size(view.dtype);
    return view;
}

size_t ts_view_row_bytes(ts_view view) {
    return (size_t)view.stride * ts_dtype_size(view.dtype);
}

ts_view ts_view_from_row(ts_view view, size_t row) {
    view.data = (char *)view.data + row * ts_view_row_bytes(view);
    return view;
}
