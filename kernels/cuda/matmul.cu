// Choosing a product's kernel, and the general one: any sizes, types and alignment, on the ordinary cores.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/product.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/formulas.h"

namespace ts_cuda {
namespace {

constexpr int WARPS = 4;
constexpr int PASS_ROWS = 8; // input rows that share one reading of the weights

// `row` counts as the member holds them.
__device__ float weight_at(const ts_matrix &matrix, const ts_member &member, int row, int column) {
    const size_t index = size_t(row) * member.inputs + column;
    if (!matrix.shape.int4) {
        return load(member.values, matrix.dtype,
                    matrix.tiled ? bf16_word(member, row, column) * 2 + column % 2 : index);
    }
    const auto *words = reinterpret_cast<const uint32_t *>(member.values);
    uint32_t nibbles = matrix.tiled ? words[int4_word(member, row, column)] >> int4_shift(column)
                                    : words[index / OCTET] >> 4 * (column % OCTET);
    float scale =
        load(member.scales, matrix.dtype, matrix.tiled ? int4_scale_index(member, row, column) : index / TS_INT4_GROUP);
    return rounded_to(matrix.shape.activations, float(int(nibbles & 15U) - 8) * scale);
}

// One row of weights against PASS_ROWS inputs, by one warp. Lane i returns the sum for input i.
__device__ float dot_rows(const product &job, const ts_member &member, int row, const size_t (&inputs)[PASS_ROWS]) {
    const ts_matrix &matrix = job.matrix;
    const int lane = threadIdx.x % WARP;
    const int held_row = matrix.tiled ? tiled_row(member, matrix.shape.gated, row) : row;
    float sums[PASS_ROWS] = {};
    for (int column = lane; column < member.inputs; column += WARP) {
        float weight = weight_at(matrix, member, held_row, column);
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

// A warp for each output.
__global__ void general_product_kernel(const __grid_constant__ product job) {
    const work mine = job.block_work(PASS_ROWS);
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

// The choice never depends on the number of rows: the two kernels round differently.
void multiply(ts_device *device, const product &job) {
    if (job.matrix.tiled && has_aligned_rows(job.in) && job.in_step % OCTET == 0) {
        device->info.tuned_calls++;
        multiply_on_tensor_cores(device, job);
        return;
    }
    constexpr int MAX_GRID_Y = 65535;
    device->info.general_calls++;
    int output_blocks = ts_min(ts_ceil_div(job.matrix.shape.outputs, WARPS), MAX_GRID_Y);
    launch<general_product_kernel>(device, job.grid(PASS_ROWS, output_blocks), WARPS * WARP, job);
}

} // namespace

void matmul(ts_device *device, const ts_matmul_params *params) {
    multiply(device, {.matrix = *params->matrix,
                      .out = params->out,
                      .in = params->in,
                      .rows = params->rows,
                      .in_step = params->in_step,
                      .out_step = params->out_step,
                      .in_rows = params->in_rows});
}

void expert_matmul(ts_device *device, const ts_expert_matmul_params *params) {
    multiply(device, {.matrix = *params->matrix,
                      .out = params->out,
                      .in = params->in,
                      .experts = plan_of(params->routing),
                      .picks_per_input = params->in_by_pick ? 1 : params->routing.top_k});
}

} // namespace ts_cuda
