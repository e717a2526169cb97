// One level of the beam search, with a block for each tree. growth.h has the phases.
#include "kernels/cuda/core/cuda.cuh"
#include "kernels/math/growth.h"

namespace ts_cuda {
namespace {

constexpr int THREADS = 256;

__global__ void __launch_bounds__(THREADS)
    grow_trees_kernel(const __grid_constant__ ts_grow_trees_params params, const pdl_state pdl) {
    __shared__ ts_growth growth;
    const ts_growth_share share = {int(blockIdx.x), int(threadIdx.x), THREADS};
    pdl.wait();
    ts_growth_read_tree(&growth, &params, share);
    __syncthreads();
    ts_growth_add_candidates(&growth, &params, share);
    __syncthreads();
    ts_growth_rank(&growth, &params, share);
    __syncthreads();
    ts_growth_write_tree(&growth, &params, share);
    ts_growth_write_frontier(&growth, &params, share);
}

} // namespace

// It writes a batch's layout, which later kernels read before their PDL wait.
void grow_trees(ts_device *device, const ts_grow_trees_params *params) {
    launch<grow_trees_kernel>(device, params->count, THREADS, *params, {pdl_trigger::none});
}

} // namespace ts_cuda
