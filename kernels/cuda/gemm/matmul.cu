// GEMM dispatch, and the general kernel, which takes any sizes, types and alignment on the ordinary cores.
#include "kernels/cuda/core/elements.cuh"
#include "kernels/cuda/gemm/gemm.cuh"
#include "kernels/cuda/gemm/tiles.cuh"
#include "kernels/math/formulas.h"

namespace ts_cuda {
namespace {

constexpr int WARPS = 4;
constexpr int PASS_ROWS = 8; // input rows that share one reading of the weights

// As the tensor cores take it.
__device__ float tiled_weight_at(const ts_matrix &matrix, const ts_member &member, int row, int column) {
    const ts_encoding encoding = matrix.shape.format.encoding;
    const tiled_weight place(matrix.shape, member, row, column);
    if (encoding == TS_FP4) {
        const uint32_t levels = fp4_levels(*place.word, column % CHUNK / OCTET);
        const uint32_t scale = fp4_scales(*static_cast<const uint16_t *>(place.scale), column / TS_FP4_GROUP % 2);
        return ts_widen_bf16(uint16_t(levels >> column % 2 * 16)) * ts_widen_bf16(uint16_t(scale)) *
               tile_format{encoding}.sum_factor() * *place.factor;
    }
    const int code = int(*place.word >> place.shift & ((1U << tile_format{encoding}.bits()) - 1));
    if (encoding == TS_PLAIN) {
        return __uint_as_float(uint32_t(code) << 16);
    }
    const ts_group_scale group = ts_open_scale(encoding, load(place.scale, matrix.dtype, 0));
    return rounded_to(TS_BF16, ts_level(encoding, code, group.zero_point) * group.scale) *
           (ts_has_factors(encoding) ? *place.factor : 1.0F);
}

__device__ float weight_at(const ts_matrix &matrix, const ts_member &member, int row, int column) {
    const ts_encoding encoding = matrix.shape.format.encoding;
    const size_t index = size_t(row) * member.inputs + column;
    if (matrix.tiled) {
        return tiled_weight_at(matrix, member, row, column);
    }
    if (encoding == TS_PLAIN) {
        return load(member.values, matrix.dtype, index);
    }
    const ts_group_scale group =
        ts_open_scale(encoding, load(member.scales, matrix.dtype, index / ts_scale_columns(encoding)));
    const float level =
        ts_level(encoding, ts_code_at(member.values, ts_encoding_bits(encoding), index), group.zero_point);
    return rounded_to(ts_has_wide_scales(encoding) ? TS_F32 : matrix.shape.activations, level * group.scale);
}

// One row of weights against PASS_ROWS inputs, by one warp. Lane i returns the sum for input i.
__device__ float dot_rows(const gemm &job, const ts_member &member, int row, const size_t (&inputs)[PASS_ROWS]) {
    const ts_matrix &matrix = job.matrix;
    const int lane = threadIdx.x % WARP;
    float sums[PASS_ROWS] = {};
    for (int column = lane; column < member.inputs; column += WARP) {
        float weight = weight_at(matrix, member, row, column);
#pragma unroll
        for (int i = 0; i < PASS_ROWS; i++) {
            sums[i] = fmaf(weight, load(job.in.data, job.in.dtype, inputs[i] + column), sums[i]);
        }
    }
    float mine = 0.0F;
#pragma unroll
    for (int i = 0; i < PASS_ROWS; i++) {
        float total = reduce_lanes(sums[i], add{});
        mine = i == lane ? total : mine;
    }
    return mine;
}

// A warp for each output. The grid's x picks the work, and y the outputs.
__global__ void general_gemm_kernel(const __grid_constant__ gemm job, const pdl_state pdl) {
    pdl.wait();
    const work mine = job.work_at(blockIdx.x, PASS_ROWS);
    const ts_member member = ts_member_of(&job.matrix, mine.member);
    const int lane = threadIdx.x % WARP;
    for (int output = blockIdx.y * WARPS + threadIdx.x / WARP; output < member.outputs; output += gridDim.y * WARPS) {
        for (int first = 0; first < mine.count; first += PASS_ROWS) {
            size_t inputs[PASS_ROWS];
#pragma unroll
            for (int i = 0; i < PASS_ROWS; i++) {
                inputs[i] = job.in_offset(mine, first + i);
            }
            float value = dot_rows(job, member, output, inputs);
            if (job.matrix.shape.gated) {
                value = ts_swiglu(value, dot_rows(job, member, member.outputs + output, inputs));
            }
            if (lane < PASS_ROWS && first + lane < mine.count) {
                store(job.out, job.out_row(mine, first + lane), mine.member * job.out_step + output, value);
            }
        }
    }
}

// This never depends on the number of rows: the two kinds of kernel round differently.
bool suits_tensor_cores(const gemm &job) {
    return job.matrix.tiled && has_aligned_rows(job.in) && job.in_step % OCTET == 0;
}

void multiply(ts_device *device, const gemm &job) {
    if (suits_tensor_cores(job)) {
        device->info.tuned_calls++;
        multiply_on_tensor_cores(device, job);
        return;
    }
    constexpr int MAX_GRID_Y = 65535;
    device->info.general_calls++;
    int output_blocks = ts_min(ts_ceil_div(job.matrix.shape.outputs, WARPS), MAX_GRID_Y);
    int works = job.is_routed() ? job.experts.max_works : ts_ceil_div(job.rows, PASS_ROWS) * job.matrix.shape.count;
    launch<general_gemm_kernel>(device, dim3(works, output_blocks), WARPS * WARP, job);
}

gemm dense_gemm(const ts_matmul_params &params) {
    return {.matrix = *params.matrix,
            .out = params.out,
            .in = params.in,
            .rows = params.rows,
            .in_step = params.in_step,
            .out_step = params.out_step,
            .in_rows = params.in_rows,
            .beside_previous = params.beside_previous};
}

} // namespace

void matmul(ts_device *device, const ts_matmul_params *params) {
    multiply(device, dense_gemm(*params));
}

void matmul_pair(ts_device *device, const ts_matmul_params pair[2]) {
    const gemm first = dense_gemm(pair[0]);
    const gemm second = dense_gemm(pair[1]);
    if (suits_tensor_cores(first) && suits_tensor_cores(second) &&
        multiply_pair_on_tensor_cores(device, first, second)) {
        device->info.tuned_calls += 2;
        return;
    }
    multiply(device, first);
    multiply(device, second);
}

void expert_matmul(ts_device *device, const ts_expert_matmul_params *params) {
    multiply(device, {.matrix = *params->matrix,
                      .out = params->out,
                      .in = params->in,
                      .rows = params->routing.rows,
                      .experts = plan_of(params->routing),
                      .picks_per_row = params->routing.top_k,
                      .picks_per_input = params->in_by_pick ? 1 : params->routing.top_k});
}

} // namespace ts_cuda
