// Fused dequantisation: a warp reads one chunk of its weights from shared memory, and makes it into A fragments.
#pragma once

#include "kernels/cuda/core/mma.cuh"
#include "kernels/cuda/core/pipeline.cuh"
#include "kernels/cuda/gemm/tiles.cuh"

#include <type_traits>

namespace ts_cuda {

template <int STRIP_UNITS> struct bf16_chunk {
    static constexpr int UNITS = STRIP_UNITS;
    uint4 fragments[UNITS][2];

    // `own` is the address of this lane's 16 bytes at the start of the tile.
    __device__ bf16_chunk(uint32_t own, int band_bytes) {
#pragma unroll
        for (int unit = 0; unit < UNITS; unit++) {
            fragments[unit][0] = load_shared<uint4>(own + unit * band_bytes);
            fragments[unit][1] = load_shared<uint4>(own + unit * band_bytes + WARP * 16);
        }
    }

    __device__ uint4 fragment(int unit, int instruction) const {
        return fragments[unit][instruction];
    }
};

__device__ inline __nv_bfloat162 times_power(const __nv_bfloat162 &values, int exponent, bool negated = false) {
    return __hmul2_rn(values, as_pair(((127 + exponent) << 7 | (negated ? 0x8000U : 0U)) * 0x10001U));
}

// Of a value for the upper row and one for the lower, that row's twice.
__device__ inline __nv_bfloat162 of_row(const __nv_bfloat162 &both, int row) {
    return row == 0 ? __low2bfloat162(both) : __high2bfloat162(both);
}

// Bytes 0 and 2 of the word, or else 1 and 3, from E4M3 to BF16 with the same fields: times 2^-120.
__device__ inline __nv_bfloat162 e4m3_pair(uint32_t word, int first_byte) {
    const uint32_t high = first_byte == 0 ? word << 8 : word;
    return as_pair((high & 0x80008000U) | (high >> 4 & 0x07f007f0U));
}

// Two float32 scales of 12 significant bits, each as the sum of two BF16. A level has four at most, so its product
// with `low` is exact, and its product with the whole scale is rounded once.
struct split_scales {
    __nv_bfloat162 high, low;

    __device__ split_scales(uint32_t upper, uint32_t lower) {
        high = as_pair(__byte_perm(upper, lower, 0x7632));
        const auto rest = [](uint32_t bits) {
            return __float_as_uint(__uint_as_float(bits & ~0U << TS_TILE_SCALE_CUT) -
                                   __uint_as_float(bits & ~0U << 16));
        };
        low = as_pair(__byte_perm(rest(upper), rest(lower), 0x7632));
    }

    __device__ uint32_t times(const __nv_bfloat162 &levels, int row) const {
        return bits_of(__hfma2(levels, of_row(high, row), __hmul2_rn(levels, of_row(low, row))));
    }
};

// Small codes are BF16's subnormals, which a mask makes into numbers. To keep the factors that undo that in range, such
// weights come out times 2^-40, which changes no rounding for scales from 2^-60 to under 2^35.
template <ts_encoding ENCODING> struct quantised_chunk {
    static constexpr tile_format FORMAT = {ENCODING};
    static constexpr int BITS = FORMAT.bits(), UNITS = 2;
    uint4 words[BITS / 4];
    std::conditional_t<FORMAT.scale_bytes() == 4, uint4, uint2> scales;

    __device__ quantised_chunk(uint32_t own, int) {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int i = 0; i < BITS / 4; i++) {
            words[i] = load_shared<uint4>(own + i * WARP * 16);
        }
        scales = load_shared<decltype(scales)>(own + (tile_format{ENCODING}.scales_offset(lane / 4) - lane * 16));
    }

    __device__ uint4 fragment(int unit, int instruction) const {
        uint32_t rows[2]; // the upper and the lower: two pairs each, in their halves' low bytes if 4-bit integers
        if constexpr (BITS == 4) {
            const int shift = ENCODING == TS_FP4 ? 0 : 8 * instruction;
            rows[0] = (unit == 0 ? words[0].x : words[0].z) >> shift;
            rows[1] = (unit == 0 ? words[0].y : words[0].w) >> shift;
        } else {
            rows[0] = instruction == 0 ? words[unit].x : words[unit].z;
            rows[1] = instruction == 0 ? words[unit].y : words[unit].w;
        }
        const auto weights = [&](int row, int pair) { return dequantised(rows[row], row, pair, unit, instruction); };
        return {weights(0, 0), weights(1, 0), weights(0, 1), weights(1, 1)};
    }

  private:
    // What a unit's weights share is written out for each, and computed once.
    __device__ uint32_t dequantised(uint32_t codes, int row, int pair, int unit, int instruction) const {
        if constexpr (ENCODING == TS_UINT4) {
            constexpr uint32_t NIBBLES = 0x000f000fU, PLUS_128 = 0x43004300U;
            const uint32_t upper = unit == 0 ? scales.x : scales.z, lower = unit == 0 ? scales.y : scales.w;
            const __nv_bfloat162 zeros = as_pair((__byte_perm(upper, lower, 0x5410) & NIBBLES) | PLUS_128);
            const __nv_bfloat162 levels =
                __hsub2_rn(as_pair((codes >> 4 * pair & NIBBLES) | PLUS_128), of_row(zeros, row));
            return split_scales(upper, lower).times(levels, row);
        } else if constexpr (ENCODING == TS_FP8) {
            split_scales both(unit == 0 ? scales.x : scales.z, unit == 0 ? scales.y : scales.w);
            both.high = times_power(both.high, 120 - 40);
            both.low = times_power(both.low, 120 - 40);
            return both.times(e4m3_pair(codes, pair), row);
        } else if constexpr (ENCODING == TS_FP4) {
            static_assert(FP4_SCALE_EXPONENT == 126 - 40);
            const __nv_bfloat162 both = as_pair(fp4_scales(unit == 0 ? scales.x : scales.y, instruction));
            return bits_of(__hmul2_rn(as_pair(fp4_levels(codes, 2 * instruction + pair)), of_row(both, row)));
        } else {
            // The codes are themselves times 2^-133. One fused multiply-add takes their offset away and scales them,
            // with the one rounding of the checkpoint's own decompression.
            const __nv_bfloat162 both = as_pair(unit == 0 ? scales.x : scales.y);
            const uint32_t masked = BITS == 4   ? codes & 0x000f000fU << 4 * pair
                                    : pair == 0 ? codes & 0x00ff00ffU
                                                : __byte_perm(codes, 0, 0x4341);
            const __nv_bfloat162 step = times_power(both, 133 - 40 - (BITS == 4 ? 4 * pair : 0));
            return bits_of(
                __hfma2(as_pair(masked), of_row(step, row), of_row(times_power(both, BITS - 1 - 40, true), row)));
        }
    }
};

} // namespace ts_cuda
