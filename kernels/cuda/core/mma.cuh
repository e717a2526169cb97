// The tensor-core instructions (mma.sync and ldmatrix) that every GPU from sm_80 to sm_120 has.
//
// In a fragment, lane l is thread t = l % 4 of group g = l / 4. A is 16 x 16: its registers hold columns (2t, 2t + 1)
// of rows g and g + 8, then columns (2t + 8, 2t + 9) of the same rows. B is 16 x 8: rows (2t, 2t + 1), then rows
// (2t + 8, 2t + 9), of column g. The result is 16 x 8: columns (2t, 2t + 1) of row g, then of row g + 8.
#pragma once

#include "kernels/cuda/core/elements.cuh"

namespace ts_cuda {

// sum += A B, in BF16 with float32 sums. Each element of the result depends on its own row and column alone.
__device__ inline void mma(float4 &sum, uint4 a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

__device__ inline float4 operator+(float4 a, float4 b) {
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

__device__ inline uint32_t pack_bf16(float low, float high) {
    uint32_t packed;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
    return packed;
}

__device__ inline __nv_bfloat162 as_pair(uint32_t bits) {
    return reinterpret_cast<const __nv_bfloat162 &>(bits);
}

__device__ inline uint32_t bits_of(const __nv_bfloat162 &pair) {
    return reinterpret_cast<const uint32_t &>(pair);
}

// Four 8 x 8 matrices from shared memory. Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
__device__ inline uint4 load_matrices(uint32_t row) {
    uint4 out;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
                 : "r"(row)
                 : "memory");
    return out;
}

__device__ inline uint4 load_matrices_transposed(uint32_t row) {
    uint4 out;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
                 : "r"(row)
                 : "memory");
    return out;
}

} // namespace ts_cuda
