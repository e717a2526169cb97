// Sending rows to experts, and summing what comes back.
#include "kernels/cuda/cuda.cuh"
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/plan.cuh"
#include "kernels/formulas.h"
#include "kernels/ranking.h"

namespace ts_cuda {
namespace {

// The highest key under `bound`, found by one warp.
__device__ uint64_t highest_under(const uint64_t *keys, int count, uint64_t bound) {
    uint64_t highest = 0;
    for (int i = threadIdx.x; i < count; i += WARP) {
        highest = keys[i] < bound ? ts_higher_key(highest, keys[i]) : highest;
    }
    return reduce_lanes(highest, higher{});
}

__device__ void drop_weak_groups(const ts_route_params &params, const float *biased, uint64_t *keys) {
    __shared__ uint64_t group_keys[TS_MAX_EXPERTS / 2];
    int group_size = params.routing.expert_count / params.groups;
    for (int group = threadIdx.x; group < params.groups; group += WARP) {
        group_keys[group] = ts_rank_key(ts_sum_of_best_two(biased + group * group_size, group_size), group);
    }
    __syncwarp();
    uint64_t last_kept = UINT64_MAX;
    for (int kept = 0; kept < params.kept_groups; kept++) {
        last_kept = highest_under(group_keys, params.groups, last_kept);
    }
    for (int expert = threadIdx.x; expert < params.routing.expert_count; expert += WARP) {
        keys[expert] = group_keys[expert / group_size] >= last_kept ? keys[expert] : 0;
    }
}

// One warp for each row. Lane j keeps pick j, and a lane only ever reads its own experts' keys.
__global__ void route_kernel(const __grid_constant__ ts_route_params params) {
    __shared__ float biased[TS_MAX_EXPERTS];
    __shared__ uint64_t keys[TS_MAX_EXPERTS];
    const ts_routing &routing = params.routing;
    const int row = blockIdx.x;
    const int lane = threadIdx.x;
    int expert = -1;
    float weight = 0.0F;
    if (params.row_info == nullptr || params.row_info[row].span >= 0) {
        const float *logits = params.logits + size_t(row) * routing.expert_count;
#pragma unroll 4
        for (int i = lane; i < routing.expert_count; i += WARP) {
            biased[i] = ts_sigmoid(__ldg(logits + i)) + __ldg(params.bias + i);
            keys[i] = ts_rank_key(biased[i], i);
        }
        __syncwarp();
        if (params.kept_groups < params.groups) {
            drop_weak_groups(params, biased, keys);
        }
        uint64_t picked = UINT64_MAX;
        for (int j = 0; j < routing.top_k; j++) {
            picked = highest_under(keys, routing.expert_count, picked);
            expert = j == lane ? ts_ranked_id(picked) : expert;
        }
        float score = expert >= 0 ? ts_sigmoid(__ldg(logits + expert)) : 0.0F;
        weight = ts_routing_weight(&params, score, reduce_lanes(score, add{}));
    }
    if (lane < routing.top_k) {
        routing.experts[row * routing.top_k + lane] = expert;
        routing.weights[row * routing.top_k + lane] = weight;
    }
}

// The sum of `value` over the block's earlier threads.
__device__ int sum_before(int value) {
    __shared__ int warp_totals[WARP];
    const int lane = threadIdx.x % WARP;
    const int warp = threadIdx.x / WARP;
    int through = value;
    for (int distance = 1; distance < WARP; distance *= 2) {
        int earlier = __shfl_up_sync(ALL_LANES, through, distance);
        through += lane >= distance ? earlier : 0;
    }
    __syncthreads(); // an earlier call's readers are done
    if (lane == WARP - 1) {
        warp_totals[warp] = through;
    }
    __syncthreads();
    return through - value + reduce_lanes(lane < warp ? warp_totals[lane] : 0, add{});
}

struct plan_params {
    ts_routing routing;
    plan out;
};

// A counting sort in one block, with a thread for each expert.
__global__ void __launch_bounds__(TS_MAX_EXPERTS) plan_kernel(const plan_params params) {
    __shared__ int cursors[TS_MAX_EXPERTS];
    const int32_t *experts = params.routing.experts;
    const int picks = params.routing.rows * params.routing.top_k;
    const int expert = threadIdx.x;
    const plan &out = params.out;
    cursors[expert] = 0;
    for (int index = threadIdx.x; index < out.max_works; index += blockDim.x) {
        out.works[index] = {0, 0, 0};
    }
    __syncthreads();
    for (int pick = threadIdx.x; pick < picks; pick += blockDim.x) {
        if (experts[pick] >= 0) {
            atomicAdd(&cursors[experts[pick]], 1);
        }
    }
    __syncthreads();
    int count = cursors[expert];
    int first = sum_before(count);
    int next_work = sum_before(ts_ceil_div(count, out.work_rows));
    cursors[expert] = first;
    for (int taken = 0; taken < count; taken += out.work_rows) {
        out.works[next_work++] = {expert, first + taken, ts_min(out.work_rows, count - taken)};
    }
    __syncthreads();
    for (int pick = threadIdx.x; pick < picks; pick += blockDim.x) {
        if (experts[pick] >= 0) {
            out.picks[atomicAdd(&cursors[experts[pick]], 1)] = pick;
        }
    }
}

template <ts_dtype PICKS> __global__ void mix_experts_kernel(const ts_mix_experts_params params) {
    const int column = blockIdx.y * blockDim.x + threadIdx.x;
    const int first_pick = blockIdx.x * params.routing.top_k;
    const ts_view picks = {params.picks.data, PICKS, params.picks.stride};
    if (column >= params.width) {
        return;
    }
    float *out = params.out + size_t(blockIdx.x) * params.width + column;
    float sum = params.accumulate ? *out : 0.0F;
    if (params.routing.experts[first_pick] >= 0) {
#pragma unroll 4
        for (int j = 0; j < params.routing.top_k; j++) {
            sum = fmaf(params.routing.weights[first_pick + j], load(picks, first_pick + j, column), sum);
        }
    }
    *out = sum;
}

} // namespace

void route(ts_device *device, const ts_route_params *params) {
    const ts_routing &routing = params->routing;
    launch<route_kernel>(device, routing.rows, WARP, *params);
    launch<plan_kernel>(device, 1, ts_max(ts_round_up(routing.expert_count, WARP), 256),
                        plan_params{routing, plan_of(routing)});
}

void mix_experts(ts_device *device, const ts_mix_experts_params *params) {
    constexpr int THREADS = 256;
    dim3 grid(params->routing.rows, ts_ceil_div(params->width, THREADS));
    if (params->picks.dtype == TS_F32) {
        launch<mix_experts_kernel<TS_F32>>(device, grid, THREADS, *params);
    } else {
        launch<mix_experts_kernel<TS_BF16>>(device, grid, THREADS, *params);
    }
}

} // namespace ts_cuda
