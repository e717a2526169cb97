// Fused dequantisation: a warp reads one chunk of its weights from shared memory, and makes it into A fragments.
#pragma once

#include "kernels/cuda/core/mma.cuh"
#include "kernels/cuda/core/pipeline.cuh"
#include "kernels/cuda/gemm/tiles.cuh"

namespace ts_cuda {

template <int STRIP_UNITS> struct bf16_chunk {
    static constexpr int UNITS = STRIP_UNITS;
    static constexpr float SUM_FACTOR = 1.0F;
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

// As BF16, the integers under 256 are themselves times 2^-133. So a mask makes two quantised values into numbers, and
// one fused multiply-add takes their offset away and scales them, with the one rounding of the checkpoint's own
// decompression. To keep its factors in range the weights come out times 2^-40, which changes no rounding for scales
// from 2^-86 to under 2^35, and the sums are multiplied back.
template <ts_encoding ENCODING> struct quantised_chunk {
    static constexpr int BITS = tile_format{ENCODING}.bits(), UNITS = 2;
    static constexpr float SUM_FACTOR = 0x1p40F;
    uint4 words[BITS / 4];
    uint2 scales;

    __device__ quantised_chunk(uint32_t own, int) {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int i = 0; i < BITS / 4; i++) {
            words[i] = load_shared<uint4>(own + i * WARP * 16);
        }
        scales = load_shared<uint2>(own + (lane / 4 * 8 - lane * 16) + tile_format{ENCODING}.value_bytes());
    }

    __device__ uint4 fragment(int unit, int instruction) const {
        const __nv_bfloat162 both = as_pair(unit == 0 ? scales.x : scales.y); // of the upper row and the lower
        const __nv_bfloat162 step = times_power(both, 133 - 40);
        const __nv_bfloat162 offset = times_power(both, BITS - 1 - 40, true);
        if constexpr (ENCODING == TS_INT4) {
            const __nv_bfloat162 sixteenth = times_power(both, 133 - 40 - 4);
            const uint32_t upper = (unit == 0 ? words[0].x : words[0].z) >> 8 * instruction;
            const uint32_t lower = (unit == 0 ? words[0].y : words[0].w) >> 8 * instruction;
            return {scaled<0>(upper & 0x000f000fU, step, offset), scaled<1>(lower & 0x000f000fU, step, offset),
                    scaled<0>(upper & 0x00f000f0U, sixteenth, offset),
                    scaled<1>(lower & 0x00f000f0U, sixteenth, offset)};
        } else {
            const uint32_t upper = instruction == 0 ? words[unit].x : words[unit].z;
            const uint32_t lower = instruction == 0 ? words[unit].y : words[unit].w;
            return {scaled<0>(upper & 0x00ff00ffU, step, offset), scaled<1>(lower & 0x00ff00ffU, step, offset),
                    scaled<0>(__byte_perm(upper, 0, 0x4341), step, offset),
                    scaled<1>(__byte_perm(lower, 0, 0x4341), step, offset)};
        }
    }

  private:
    __device__ static __nv_bfloat162 as_pair(uint32_t bits) {
        return reinterpret_cast<const __nv_bfloat162 &>(bits);
    }

    __device__ static __nv_bfloat162 times_power(const __nv_bfloat162 &values, int exponent, bool negated = false) {
        return __hmul2_rn(values, as_pair(((127 + exponent) << 7 | (negated ? 0x8000U : 0U)) * 0x10001U));
    }

    template <int ROW>
    __device__ static uint32_t scaled(uint32_t pair, const __nv_bfloat162 &step, const __nv_bfloat162 &offset) {
        const __nv_bfloat162 result = __hfma2(as_pair(pair), ROW == 0 ? __low2bfloat162(step) : __high2bfloat162(step),
                                              ROW == 0 ? __low2bfloat162(offset) : __high2bfloat162(offset));
        return reinterpret_cast<const uint32_t &>(result);
    }
};

} // namespace ts_cuda
