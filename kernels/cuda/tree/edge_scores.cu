// The scores of all edges between the candidates of neighbouring depths. A warp takes an edge.
#include "kernels/cuda/core/cuda.cuh"
#include "kernels/cuda/core/elements.cuh"
#include "kernels/math/formulas.h"

namespace ts_cuda {
namespace {

constexpr int WARPS = 8;

// The grid's x is a depth of a tree.
__global__ void score_edges_kernel(const __grid_constant__ ts_score_edges_params params, const pdl_state pdl) {
    const int edges = params.k * params.k;
    const int index = blockIdx.y * WARPS + threadIdx.x / WARP;
    pdl.wait();
    if (index >= edges) {
        return;
    }
    const ts_edge edge = ts_edge_at(&params, blockIdx.x, index);
    float sum = 0.0F;
    for (int column = threadIdx.x % WARP; edge.is_known && column < params.rank; column += WARP) {
        sum += load(params.predecessors, edge.parent, column) * load(params.states, blockIdx.x, column) *
               load(params.successors, edge.child, column);
    }
    sum = reduce_lanes(sum, add{});
    if (threadIdx.x % WARP == 0) {
        params.scores[blockIdx.x * edges + index] = sum;
    }
}

} // namespace

void score_edges(ts_device *device, const ts_score_edges_params *params) {
    const dim3 grid(params->trees * params->depths, ts_ceil_div(params->k * params->k, WARPS));
    launch<score_edges_kernel>(device, grid, WARPS * WARP, *params);
}

} // namespace ts_cuda
