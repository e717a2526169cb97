// MoE top-k routing, and the counting sort that groups the picks by expert for the grouped GEMM. A block picks for each
// row, with a thread for each expert, and one more block sorts.
#include "kernels/cuda/core/cuda.cuh"
#include "kernels/cuda/core/elements.cuh"
#include "kernels/cuda/core/routing_plan.cuh"
#include "kernels/math/formulas.h"
#include "kernels/math/ranking.h"

namespace ts_cuda {
namespace {

constexpr int LEAST_THREADS = 256;
constexpr int MAIL_A_THREAD = 2;
static_assert(block_signals::MAIL == MAIL_A_THREAD * LEAST_THREADS);

// The mailbox carries each pick's expert, plus MAIL_OFFSET, to the planning block of the same launch, which empties it
// again. A word is its own flag, so it needs no fence.
constexpr int NO_MAIL = 0;
constexpr int MAIL_OFFSET = 2;

enum class planner {
    own_block,  // of the only row
    last_block, // through the mailbox
    next_kernel,
};

struct route_job : ts_route_params {
    plan out;
    planner planned_by;
    volatile int *mailbox;
};

// Each stage is done with its member before the next one's first barrier.
union shared_room {
    struct {
        float scores[TS_MAX_EXPERTS];
        uint64_t keys[TS_MAX_EXPERTS / 2];
    } groups;
    uint64_t passed[TS_MAX_EXPERTS];
    int counts[TS_MAX_EXPERTS];
};

// ---- Picking ----

template <typename Key> __device__ int count_above(const Key *keys, int count, Key key) {
    int above = 0;
#pragma unroll 4
    for (int i = 0; i < count; i++) {
        above += int(keys[i] > key);
    }
    return above;
}

__device__ bool is_in_kept_group(const route_job &job, float biased, float *scores, uint64_t *group_keys) {
    const int size = job.routing.expert_count / job.groups;
    scores[threadIdx.x] = biased;
    __syncthreads();
    if (threadIdx.x < job.groups) {
        group_keys[threadIdx.x] = ts_rank_key(ts_sum_of_best_two(scores + threadIdx.x * size, size), threadIdx.x);
    }
    __syncthreads();
    const int group = threadIdx.x / size;
    return group < job.groups && count_above(group_keys, job.groups, group_keys[group]) < job.kept_groups;
}

// The thread's place among the block's levels, or at least top_k if it is not one of the best; level 0 takes no part.
// The k-th highest of the warps' maxima is a floor that few experts pass, and those are ranked by counting.
__device__ int rank_of(uint32_t level, int top_k, uint64_t *passed) {
    __shared__ uint32_t maxima[WARP];
    __shared__ int passed_count;
    const int lane = threadIdx.x % WARP;
    const int warps = blockDim.x / WARP;
    const uint32_t highest = __reduce_max_sync(ALL_LANES, level);
    if (lane == 0) {
        maxima[threadIdx.x / WARP] = highest;
    }
    if (threadIdx.x == 0) {
        passed_count = 0;
    }
    __syncthreads();
    const uint32_t maximum = lane < warps ? maxima[lane] : 0;
    const uint32_t floor = __reduce_min_sync(ALL_LANES, count_above(maxima, warps, maximum) < top_k ? maximum : ~0U);
    const uint64_t key = ts_level_key(level, threadIdx.x);
    const bool passes = level != 0 && level >= floor;
    if (passes) {
        passed[atomicAdd(&passed_count, 1)] = key;
    }
    __syncthreads();
    return passes ? count_above(passed, passed_count, key) : top_k;
}

// Records the row's pick `j`, which in a padding row is expert -1.
__device__ void announce(const route_job &job, int j, int expert) {
    const int pick = blockIdx.x * job.routing.top_k + j;
    if (job.planned_by == planner::last_block) {
        job.mailbox[pick] = expert + MAIL_OFFSET;
    } else if (job.planned_by == planner::own_block) {
        job.out.picks[j] = j;
        job.out.works[j] = expert >= 0 ? work{expert, j, 1} : work{};
        if (j == 0) {
            *job.out.work_count = expert >= 0 ? job.routing.top_k : 0;
        }
    }
    job.routing.experts[pick] = expert;
}

__device__ void pick_experts(const route_job &job, const pdl_state &pdl, shared_room &room) {
    __shared__ float picked_scores[TS_MAX_EXPERTS_PER_ROW];
    const int top_k = job.routing.top_k;
    const int expert = threadIdx.x;
    const bool exists = expert < job.routing.expert_count;
    const float bias = exists ? ts_routing_bias(&job, expert) : 0.0F;
    const bool is_padding = job.row_info != nullptr && job.row_info[blockIdx.x].span < 0;
    float *weights = job.routing.weights + blockIdx.x * top_k;
    pdl.wait();
    if (is_padding) {
        if (threadIdx.x < top_k) {
            announce(job, threadIdx.x, -1);
            weights[threadIdx.x] = 0.0F;
        }
        return;
    }
    const float score =
        ts_routing_score(&job, exists ? job.logits[size_t(blockIdx.x) * job.routing.expert_count + expert] : 0.0F);
    const bool competes = job.kept_groups < job.groups
                              ? is_in_kept_group(job, score + bias, room.groups.scores, room.groups.keys)
                              : exists;
    const int rank = rank_of(competes ? ts_score_level(score + bias) : 0, top_k, room.passed);
    if (rank < top_k) {
        announce(job, rank, expert);
        picked_scores[rank] = score;
    }
    __syncthreads();
    if (threadIdx.x < top_k) {
        weights[threadIdx.x] = ts_pick_weight(&job, blockIdx.x, picked_scores, threadIdx.x);
    }
}

// ---- Planning: a counting sort in one block ----

struct tally {
    int picks, works;
};

__device__ int sum_lanes(int value) {
    return __reduce_add_sync(ALL_LANES, value);
}

// The sums over the block's earlier threads, and over all of them.
__device__ void sum_tallies(tally own, tally &before, tally &all) {
    __shared__ tally by_warp[WARP];
    const int lane = threadIdx.x % WARP;
    const int warp = threadIdx.x / WARP;
    tally through = own;
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int picks = __shfl_up_sync(ALL_LANES, through.picks, distance);
        const int works = __shfl_up_sync(ALL_LANES, through.works, distance);
        through.picks += lane >= distance ? picks : 0;
        through.works += lane >= distance ? works : 0;
    }
    if (lane == WARP - 1) {
        by_warp[warp] = through;
    }
    __syncthreads();
    const tally other = lane * WARP < blockDim.x ? by_warp[lane] : tally{};
    before = {through.picks - own.picks + sum_lanes(lane < warp ? other.picks : 0),
              through.works - own.works + sum_lanes(lane < warp ? other.works : 0)};
    all = {sum_lanes(other.picks), sum_lanes(other.works)};
}

// Writes the works, and turns each expert's count of picks into where they start, with barriers before and after.
__device__ void cut_into_works(const plan &out, int *counts) {
    const int expert = threadIdx.x;
    const int row_bits = __ffs(out.work_rows) - 1;
    __syncthreads();
    const int count = counts[expert];
    tally before;
    tally all;
    sum_tallies({count, (count + out.work_rows - 1) >> row_bits}, before, all);
    counts[expert] = before.picks;
#pragma unroll 1
    for (int taken = 0; taken < count; taken += out.work_rows) {
        out.works[before.works++] = {expert, before.picks + taken, ts_min(out.work_rows, count - taken)};
    }
#pragma unroll 1
    for (int index = all.works + threadIdx.x; index < out.max_works; index += blockDim.x) {
        out.works[index] = {};
    }
    if (threadIdx.x == 0) {
        *out.work_count = all.works;
    }
    __syncthreads();
}

// The other blocks wait for nothing, so this one's wait ends in whatever order they are run.
__device__ void plan_from_mail(const route_job &job, const pdl_state &pdl, int *counts) {
    volatile int *mail = job.mailbox;
    const int picks = job.routing.rows * job.routing.top_k;
    counts[threadIdx.x] = 0;
    __syncthreads();
    pdl.wait();
    int experts[MAIL_A_THREAD];
    for (bool waiting = true; waiting;) {
        waiting = false;
#pragma unroll
        for (int i = 0; i < MAIL_A_THREAD; i++) {
            const int pick = threadIdx.x + i * blockDim.x;
            experts[i] = pick < picks ? mail[pick] - MAIL_OFFSET : -1;
            waiting |= experts[i] == NO_MAIL - MAIL_OFFSET;
        }
    }
    int places[MAIL_A_THREAD];
#pragma unroll
    for (int i = 0; i < MAIL_A_THREAD; i++) {
        if (threadIdx.x + i * blockDim.x < picks) {
            mail[threadIdx.x + i * blockDim.x] = NO_MAIL;
        }
        places[i] = experts[i] >= 0 ? atomicAdd(&counts[experts[i]], 1) : 0;
    }
    cut_into_works(job.out, counts);
#pragma unroll
    for (int i = 0; i < MAIL_A_THREAD; i++) {
        if (experts[i] >= 0) {
            job.out.picks[counts[experts[i]] + places[i]] = threadIdx.x + i * blockDim.x;
        }
    }
}

__global__ void __launch_bounds__(TS_MAX_EXPERTS)
    route_kernel(const __grid_constant__ route_job job, const pdl_state pdl) {
    __shared__ shared_room room;
    pdl.start();
    if (blockIdx.x < job.routing.rows) {
        pick_experts(job, pdl, room);
    } else {
        plan_from_mail(job, pdl, room.counts);
    }
}

// Calls visit(pick, expert) for this thread's picks that are not padding, with several reads in flight.
template <typename Visit> __device__ void for_each_pick(const ts_routing &routing, Visit visit) {
    constexpr int IN_FLIGHT = 8;
    const int picks = routing.rows * routing.top_k;
    for (int first = threadIdx.x; first < picks; first += IN_FLIGHT * blockDim.x) {
        int experts[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            experts[i] = first + i * blockDim.x < picks ? routing.experts[first + i * blockDim.x] : -1;
        }
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            if (experts[i] >= 0) {
                visit(first + i * blockDim.x, experts[i]);
            }
        }
    }
}

__global__ void __launch_bounds__(TS_MAX_EXPERTS)
    plan_kernel(const __grid_constant__ route_job job, const pdl_state pdl) {
    __shared__ int cursors[TS_MAX_EXPERTS];
    cursors[threadIdx.x] = 0;
    __syncthreads();
    pdl.wait();
    for_each_pick(job.routing, [&](int, int expert) { atomicAdd(&cursors[expert], 1); });
    cut_into_works(job.out, cursors);
    for_each_pick(job.routing, [&](int pick, int expert) { job.out.picks[atomicAdd(&cursors[expert], 1)] = pick; });
}

} // namespace

void route(ts_device *device, const ts_route_params *params) {
    const ts_routing &routing = params->routing;
    const int threads = ts_max(ts_round_up(routing.expert_count, WARP), LEAST_THREADS);
    const plan out = plan_of(routing);
    if (routing.rows == 1) {
        launch<route_kernel>(device, 1, threads, route_job{*params, out, planner::own_block}, {pdl_trigger::at_start});
    } else if (routing.rows * routing.top_k <= block_signals::MAIL) {
        launch<route_kernel>(device, routing.rows + 1, threads,
                             route_job{*params, out, planner::last_block, gpu_of(device)->signals->mailbox},
                             {pdl_trigger::at_start});
    } else {
        const route_job job = {*params, out, planner::next_kernel};
        launch<route_kernel>(device, routing.rows, threads, job, {pdl_trigger::at_start});
        launch<plan_kernel>(device, 1, ts_max(threads, 2 * LEAST_THREADS), job, {pdl_trigger::at_start});
    }
}

} // namespace ts_cuda
