// Where a tile keeps the bits of NVFP4's codes and scales. They lie so that few instructions make BF16 pairs of them,
// because those instructions, and not memory, limit the GEMM.
#pragma once

#include <cstdint>

namespace ts_cuda {

// A pair of codes with their signs in BF16's, and the rest where it makes their levels times 2^-126.
constexpr uint32_t FP4_FIELDS = 0x81c081c0U;

// A word holds four pairs. Three are shifts of FP4_FIELDS, and the last takes the bits that those leave.
__device__ inline uint32_t fp4_levels(uint32_t word, int pair) {
    const uint32_t rotated = __funnelshift_l(word, word, 6);
    return (pair < 2 ? word << 3 * pair : pair == 2 ? rotated : (rotated & 0x001b001bU) * 0x4108U) & FP4_FIELDS;
}

// The inverse, for one pair whose codes are the low nibbles of the halves.
__device__ inline uint32_t placed_fp4_codes(uint32_t codes, int pair) {
    const uint32_t fields = codes * 0x1040U & FP4_FIELDS;
    const uint32_t rotated = pair == 2 ? fields : (codes & 0x00030003U) << 3 | (codes >> 2 & 0x00030003U);
    return pair < 2 ? fields >> 3 * pair : __funnelshift_r(rotated, rotated, 6);
}

// Each half of the word has a row's scales for the two groups of a chunk. They come out times 2^86. Every E4M3 value
// above zero is then normal, and has the same three highest bits of exponent, so eight bits hold it.
constexpr int FP4_SCALE_EXPONENT = 86;

__device__ inline uint32_t fp4_scales(uint32_t word, int group) {
    return ((group == 0 ? word : __byte_perm(word, 0, 0x2301)) & 0x0ff00ff0U) | 0x60006000U;
}

// The inverse, for one half. It drops the sign and cannot hold zero, so the codes must take those.
__device__ inline uint32_t placed_fp4_scale(float scale, int group) {
    const uint32_t bits = (__float_as_uint(scale) + (FP4_SCALE_EXPONENT << 23)) >> 16 & 0x0ff0U;
    return group == 0 ? bits : __byte_perm(bits, 0, 0x4401);
}

} // namespace ts_cuda
