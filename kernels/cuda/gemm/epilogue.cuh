// The epilogue of a tensor-core GEMM: it applies SwiGLU, rounds the sums and stores them.
#pragma once

#include "kernels/cuda/core/mma.cuh"
#include "kernels/cuda/gemm/producer.cuh"

namespace ts_cuda {

// Writes what a thread has summed for rows g and g + 8 of one unit. Each way has its own code, to keep it short.
template <output_way WAY> struct unit_writer {
    static constexpr bool IS_F32 = WAY == output_way::f32_pairs;
    const tiled_gemm &job;
    char *first_row;
    int room; // outputs from the thread's first to the member's end

    __device__ unit_writer(const tiled_gemm &job, const gemm_task &task, int unit) : job(job) {
        const bool gated = WAY == output_way::any ? job.matrix.shape.gated : WAY == output_way::bf16_gated;
        const int output = (unit * OCTET + threadIdx.x % WARP / 4) * (gated ? 1 : 2);
        first_row = static_cast<char *>(job.out.data) + (task.rows.member * job.out_step + output) * element_bytes();
        room = task.member.outputs - output;
    }

    __device__ int element_bytes() const {
        return (WAY == output_way::any ? job.out.dtype == TS_F32 : IS_F32) ? 4 : 2;
    }

    // `row` is of `out`, or negative for none.
    __device__ void write_pair(int row, float upper, float lower) const {
        void *to = first_row + int64_t{row} * (job.out.stride * element_bytes());
        const float gated = __fdividef(upper, 1.0F + __expf(-upper)) * lower;
        if (row < 0 || room <= 0) {
            return;
        }
        if constexpr (WAY == output_way::f32_pairs) {
            *static_cast<float2 *>(to) = {upper, lower};
        } else if constexpr (WAY == output_way::bf16_pairs) {
            *static_cast<uint32_t *>(to) = pack_bf16(upper, lower);
        } else if constexpr (WAY == output_way::bf16_gated) {
            *static_cast<__nv_bfloat16 *>(to) = __float2bfloat16_rn(gated);
        } else {
            store({to, job.out.dtype}, 0, 0, job.matrix.shape.gated ? gated : upper);
            if (!job.matrix.shape.gated && room > 1) {
                store({to, job.out.dtype}, 0, 1, lower);
            }
        }
    }

    __device__ void write(int2 rows, float4 total, float2 factors) const {
        write_pair(rows.x, total.x * factors.x, total.z * factors.y);
        write_pair(rows.y, total.y * factors.x, total.w * factors.y);
    }
};

// The rows' own factors, for the thread's rows g and g + 8 of a unit.
__device__ inline float2 factors_of(ts_encoding encoding, const ts_member &member, int unit) {
    return ts_has_factors(encoding) && unit * UNIT_ROWS < member.rows
               ? __ldg(reinterpret_cast<const float2 *>(member.scales) + unit * OCTET + threadIdx.x % WARP / 4)
               : float2{1.0F, 1.0F};
}

__device__ inline float2 with_sum_factor(ts_encoding encoding, float2 factors) {
    return {factors.x * tile_format{encoding}.sum_factor(), factors.y * tile_format{encoding}.sum_factor()};
}

// Where a fragment's splits lie, one after another, if the GEMM is spread.
__device__ inline float4 *spread_sums(const tiled_gemm &job, int work_index, int unit, int octet) {
    const gemm_geometry &shape = job.shape;
    const int fragment = (work_index * shape.groups * shape.task_units + unit) * (shape.task_rows / OCTET) + octet;
    return job.partial_sums + fragment * shape.splits * WARP + threadIdx.x % WARP;
}

} // namespace ts_cuda
