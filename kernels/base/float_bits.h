/* A float32 as its bits and back, on the host and in kernels. */
#ifndef TS_KERNELS_BASE_FLOAT_BITS_H
#define TS_KERNELS_BASE_FLOAT_BITS_H

#include "kernels/base/inline.h"

#include <stdint.h>
#include <string.h>

TS_INLINE uint32_t ts_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

TS_INLINE float ts_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

TS_INLINE float ts_widen_bf16(uint16_t half) {
    return ts_bits_float((uint32_t)half << 16);
}

#endif
