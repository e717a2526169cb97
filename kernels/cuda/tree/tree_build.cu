// The best-first build of a tree, by one warp that keeps the frontier in its registers.
//
// The frontier has a slot for each node: slot s is register s / 32 of lane s % 32. A taken entry's next sibling
// inherits its slot, and node n's first child gets slot n.
#include "kernels/cuda/core/cuda.cuh"
#include "kernels/cuda/core/elements.cuh"
#include "kernels/math/frontier.h"

#include <cuda_pipeline_primitives.h>

namespace ts_cuda {
namespace {

constexpr int FIELD_BITS = 10;
static_assert(TS_MAX_TREE_NODES <= 1 << FIELD_BITS, "a parent and a rank each fit a field");

struct entry {
    double score;
    uint32_t level; // the score's upper half as an integer in the same order, or 0 in an empty slot
    uint32_t place; // the depth, parent and rank, from the highest bits down

    __device__ ts_branch branch() const {
        constexpr uint32_t FIELD = (1U << FIELD_BITS) - 1;
        return {int16_t(place >> FIELD_BITS & FIELD), int16_t(place & FIELD), int16_t(place >> 2 * FIELD_BITS)};
    }

    __device__ entry of_lane(int lane) const {
        return {__shfl_sync(ALL_LANES, score, lane), __shfl_sync(ALL_LANES, level, lane),
                __shfl_sync(ALL_LANES, place, lane)};
    }
};

// Empty unless the log-probability is finite. Sums that start from +0 never give -0, so equal scores have equal levels.
__device__ entry entry_of(double base, float logprob, int parent, int depth, int rank) {
    const double score = base + double(logprob);
    const int upper = __double2hiint(score);
    const uint32_t level = upper ^ (upper >> 31 | 0x80000000U);
    return {score, isfinite(logprob) ? level : 0, uint32_t(depth << 2 * FIELD_BITS | parent << FIELD_BITS | rank)};
}

struct candidates {
    const float *logprobs; // [depths, k], in shared memory if they fit
    int depths, k;

    __device__ float at(bool wanted, int depth, int rank) const {
        const bool exists = wanted && depth <= depths && rank < k;
        const float logprob = logprobs[exists ? (depth - 1) * k + rank : 0]; // a load without a branch
        return exists ? logprob : -INFINITY;
    }
};

struct offers {
    entry sibling, child;
};

// What joins the frontier if `taken` becomes this node.
__device__ offers offers_of(const candidates &from, const entry &taken, int node) {
    const ts_branch branch = taken.branch();
    const bool real = taken.level != 0;
    const float own = from.at(real, branch.depth, branch.rank);
    const float sibling = from.at(real, branch.depth, branch.rank + 1);
    const float child = from.at(real, branch.depth + 1, 0);
    return {entry_of(ts_sibling_base(taken.score, own), sibling, branch.parent, branch.depth, branch.rank + 1),
            entry_of(taken.score, child, node, branch.depth + 1, 0)};
}

// `left` is not empty.
__device__ __noinline__ bool precedes(const ts_branch *nodes, entry left, entry right) {
    return right.level == 0 || ts_branch_precedes(nodes, left.branch(), left.score, right.branch(), right.score);
}

// The best entry that a lane holds.
struct nominee {
    entry held;
    int slot;
};

template <int SLOTS> __device__ nominee highest_level(const entry (&frontier)[SLOTS]) {
    nominee best = {frontier[0], 0};
#pragma unroll
    for (int slot = 1; slot < SLOTS; slot++) {
        if (frontier[slot].level > best.held.level) {
            best = {frontier[slot], slot};
        }
    }
    return best;
}

// For when several entries are at the top level. Gives the winning lane, whose `own` is then the winner.
template <int SLOTS>
__device__ int break_tie(const entry (&frontier)[SLOTS], uint32_t top, const ts_branch *nodes, nominee &own) {
    __syncwarp(); // other lanes wrote the nodes
    own = {};
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) {
        if (frontier[slot].level == top && precedes(nodes, frontier[slot], own.held)) {
            own = {frontier[slot], slot};
        }
    }
    entry best = own.held;
#pragma unroll 1
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        const entry other = best.of_lane(threadIdx.x ^ distance);
        if (other.level != 0 && precedes(nodes, other, best)) {
            best = other;
        }
    }
    return __ffs(__ballot_sync(ALL_LANES, own.held.level != 0 && own.held.place == best.place)) - 1;
}

// Fills `nodes` and `scores` from index 1 on, and gives the size of the tree. The last node's child needs no slot, so
// `most_nodes` may be SLOTS * WARP + 1.
template <int SLOTS> __device__ int grow(const candidates &from, int most_nodes, ts_branch *nodes, double *scores) {
    constexpr unsigned ONE_CLAIM = 1U << 16; // more than the sum of all slots' lanes
    const int lane = threadIdx.x;
    entry frontier[SLOTS] = {entry_of(0.0, from.at(lane == 0, 1, 0), 0, 1, 0)};
    int node = 1;
    for (; node < most_nodes; node++) {
        // Every lane works out its nominee's offers while the warp finds whose is taken.
        nominee own = highest_level(frontier);
        const uint32_t top = __reduce_max_sync(ALL_LANES, own.held.level);
        offers next = offers_of(from, own.held, node);
        unsigned claims = 0;
#pragma unroll
        for (const entry &waiting : frontier) {
            claims += waiting.level == top ? ONE_CLAIM + lane : 0;
        }
        int winner = __reduce_add_sync(ALL_LANES, claims) - ONE_CLAIM;
        if (winner >= WARP) {
            if (top == 0) {
                break;
            }
            winner = break_tie(frontier, top, nodes, own);
            next = offers_of(from, own.held, node);
        }
        const entry child = next.child.of_lane(winner);
        if (lane == winner) {
            nodes[node] = own.held.branch();
            scores[node] = own.held.score;
        }
#pragma unroll
        for (int slot = 0; slot < SLOTS; slot++) {
            frontier[slot] = lane == winner && slot == own.slot ? next.sibling : frontier[slot];
            frontier[slot] = slot * WARP + lane == node ? child : frontier[slot];
        }
    }
    __syncwarp();
    return node;
}

__device__ candidates candidates_of(const ts_build_tree_params &params, int tree) {
    constexpr int ROOM = 4096;
    __shared__ float staged[ROOM];
    const float *logprobs = params.candidate_logprobs + ts_candidate_index(&params, tree, 1, 0);
    const int count = params.depths * params.k;
    if (count > ROOM) {
        return {logprobs, params.depths, params.k};
    }
    for (int index = threadIdx.x; index < count; index += WARP) {
        __pipeline_memcpy_async(staged + index, logprobs + index, sizeof(float));
    }
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncwarp();
    return {staged, params.depths, params.k};
}

__global__ void __launch_bounds__(WARP)
    build_tree_kernel(const __grid_constant__ ts_build_tree_params params, const pdl_state pdl) {
    __shared__ ts_branch nodes[TS_MAX_TREE_NODES];
    const int tree = blockIdx.x;
    const int first_row = params.spans[tree].first_row;
    const int most_nodes = ts_min(params.spans[tree].rows, TS_MAX_TREE_NODES);
    pdl.wait();
    if (most_nodes <= 0) {
        return;
    }
    const candidates from = candidates_of(params, tree);
    double *scores = params.scores + first_row;
    int size;
    if (most_nodes <= 2 * WARP + 1) {
        size = grow<2>(from, most_nodes, nodes, scores);
    } else if (most_nodes <= 8 * WARP + 1) {
        size = grow<8>(from, most_nodes, nodes, scores);
    } else {
        size = grow<TS_MAX_TREE_NODES / WARP>(from, most_nodes, nodes, scores);
    }
    for (int node = 1 + threadIdx.x; node < size; node += WARP) {
        const ts_branch branch = nodes[node];
        params.parents[first_row + node] = branch.parent;
        params.tokens[first_row + node] =
            params.candidate_tokens[ts_candidate_index(&params, tree, branch.depth, branch.rank)];
    }
    if (threadIdx.x == 0) {
        params.parents[first_row] = -1;
        scores[0] = 0.0;
        params.spans[tree].rows = size;
        params.spans[tree].outputs = size;
    }
}

} // namespace

// It writes spans, which later kernels read before their PDL wait.
void build_tree(ts_device *device, const ts_build_tree_params *params) {
    launch<build_tree_kernel>(device, params->trees, WARP, *params, {pdl_trigger::none});
}

} // namespace ts_cuda
