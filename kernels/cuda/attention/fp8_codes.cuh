// From the codes of an FP8 cache (math/fp8_rows.h) to BF16, four at a time. Both ways are exact.
#pragma once

#include "kernels/cuda/core/mma.cuh"
#include "kernels/math/fp8_rows.h"

namespace ts_cuda {

__device__ inline uint2 expanded_quad(uint32_t codes, int scale) {
    return {pack_bf16(ts_fp8_value(codes, scale), ts_fp8_value(codes >> 8, scale)),
            pack_bf16(ts_fp8_value(codes >> 16, scale), ts_fp8_value(codes >> 24, scale))};
}

// The faster way moves a code's fields into BF16's, which makes it 2^120 times too small, and takes one product for the
// rest. So it serves only groups whose values are under 2^15: those for which a byte can hold `scale + 120` as a finite
// exponent.
constexpr int FP8_FACTOR_BIAS = 120, LARGEST_FOLDED_SCALE = 254 - FP8_FACTOR_BIAS;

__device__ inline __nv_bfloat162 fp8_factor(int scale) {
    return as_pair((scale + FP8_FACTOR_BIAS) * 0x00800080U);
}

__device__ inline uint2 expanded_quad(uint32_t codes, const __nv_bfloat162 &factor) {
    const auto pair = [&](uint32_t selector) {
        uint32_t extended; // each byte with its sign, to 16 bits
        asm("prmt.b32 %0, %1, 0, %2;" : "=r"(extended) : "r"(codes), "r"(selector));
        return bits_of(__hmul2_rn(as_pair(extended << 4 & 0x87f087f0U), factor));
    };
    return {pair(0x9180), pair(0xb3a2)};
}

template <typename Scale> __device__ uint4 expanded_octet(uint32_t first, uint32_t second, const Scale &scale) {
    const uint2 low = expanded_quad(first, scale), high = expanded_quad(second, scale);
    return {low.x, low.y, high.x, high.y};
}

} // namespace ts_cuda
