// Device-side basics: single elements as floats, and reductions whose order depends only on the block's size.
#pragma once

#include "kernels/dtype.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace ts_cuda {

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffU;

__device__ inline float load(const void *data, ts_dtype dtype, size_t index) {
    if (dtype == TS_F32) {
        return static_cast<const float *>(data)[index];
    }
    uint16_t bits = static_cast<const uint16_t *>(data)[index];
    return dtype == TS_BF16 ? __uint_as_float(uint32_t{bits} << 16) : __half2float(__ushort_as_half(bits));
}

__device__ inline float load(ts_view view, size_t row, size_t column) {
    return load(view.data, view.dtype, row * view.stride + column);
}

// The view is TS_F32 or TS_BF16.
__device__ inline void store(ts_view view, size_t row, size_t column, float value) {
    if (view.dtype == TS_F32) {
        static_cast<float *>(view.data)[row * view.stride + column] = value;
    } else {
        static_cast<__nv_bfloat16 *>(view.data)[row * view.stride + column] = __float2bfloat16_rn(value);
    }
}

__device__ inline float rounded_to(ts_dtype dtype, float value) {
    return dtype == TS_BF16 ? __bfloat162float(__float2bfloat16_rn(value)) : value;
}

// One instruction. Results under 2^-126 become 0, which a sum that holds 1 cannot tell.
__device__ inline float power_of_two(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

struct add {
    template <typename T> __device__ T operator()(T a, T b) const {
        return a + b;
    }
};

struct higher {
    __device__ float operator()(float a, float b) const {
        return fmaxf(a, b);
    }
    __device__ uint64_t operator()(uint64_t a, uint64_t b) const {
        return a > b ? a : b;
    }
};

// Combines each run of `lanes` neighbouring lanes, a power of two. All of them get the result.
template <typename T, typename Combine> __device__ T reduce_lanes(T value, Combine combine, int lanes = WARP) {
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

// Every thread of a block of whole warps calls this, and gets the result.
template <typename T, typename Combine> __device__ T reduce_block(T value, Combine combine, T identity) {
    __shared__ T by_warp[WARP];
    int lane = threadIdx.x % WARP;
    value = reduce_lanes(value, combine);
    __syncthreads(); // an earlier call's readers are done
    if (lane == 0) {
        by_warp[threadIdx.x / WARP] = value;
    }
    __syncthreads();
    return reduce_lanes(lane < blockDim.x / WARP ? by_warp[lane] : identity, combine);
}

} // namespace ts_cuda
