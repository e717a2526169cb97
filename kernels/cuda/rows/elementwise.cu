// Kernels in which a thread makes one value: sigmoid gates, and a drafter's convolution along its block.
#include "kernels/cuda/core/cuda.cuh"
#include "kernels/cuda/core/elements.cuh"
#include "kernels/math/formulas.h"

namespace ts_cuda {
namespace {

constexpr int THREADS = 256;

// In both, the grid's x is the row.
__global__ void gate_kernel(const __grid_constant__ ts_gate_params params, const pdl_state pdl) {
    const int column = blockIdx.y * THREADS + threadIdx.x;
    pdl.wait();
    if (column < params.heads * params.width) {
        store(params.values, blockIdx.x, column, ts_gated_value(&params, blockIdx.x, column));
    }
}

__global__ void convolve_kernel(const __grid_constant__ ts_convolve_params params, const pdl_state pdl) {
    const int column = blockIdx.y * THREADS + threadIdx.x;
    pdl.wait();
    if (column < params.width) {
        store(params.out, blockIdx.x, column, ts_convolved_value(&params, blockIdx.x, column));
    }
}

} // namespace

void gate(ts_device *device, const ts_gate_params *params) {
    const dim3 grid(params->rows, ts_ceil_div(params->heads * params->width, THREADS));
    launch<gate_kernel>(device, grid, THREADS, *params, {pdl_trigger::at_start});
}

void convolve(ts_device *device, const ts_convolve_params *params) {
    const dim3 grid(params->batch.row_count, ts_ceil_div(params->width, THREADS));
    launch<convolve_kernel>(device, grid, THREADS, *params, {pdl_trigger::at_start});
}

} // namespace ts_cuda
