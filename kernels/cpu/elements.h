/* Reading and writing single elements of host memory as floats. */
#ifndef TS_KERNELS_CPU_ELEMENTS_H
#define TS_KERNELS_CPU_ELEMENTS_H

#include "kernels/base/float_bits.h"
#include "kernels/dtype.h"

static inline float ts_load(const void *data, ts_dtype dtype, size_t index) {
    float value;
    if (dtype == TS_F32) {
        value = ((const float *)data)[index];
    } else if (dtype == TS_BF16) {
        value = ts_widen_bf16(((const uint16_t *)data)[index]);
    } else {
        ts_convert(&value, TS_F32, (const uint16_t *)data + index, dtype, 1);
    }
    return value;
}

/* `dtype` is TS_F32 or TS_BF16. */
static inline void ts_store(void *data, ts_dtype dtype, size_t index, float value) {
    if (dtype == TS_F32) {
        ((float *)data)[index] = value;
    } else {
        ts_convert((uint16_t *)data + index, TS_BF16, &value, TS_F32, 1);
    }
}

static inline float ts_rounded_to_bf16(float value) {
    uint16_t half;
    ts_store(&half, TS_BF16, 0, value);
    return ts_load(&half, TS_BF16, 0);
}

/* The address of one element of a view, or of a row with column 0. */
static inline void *ts_element(ts_view view, size_t row, size_t column) {
    return (char *)view.data + (row * (size_t)view.stride + column) * ts_dtype_size(view.dtype);
}

#endif
