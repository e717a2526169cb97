// From rows of logits to tokens: the drafter's best k, and the target's choice. One block takes a row.
#include "kernels/cuda/cuda.cuh"
#include "kernels/cuda/elements.cuh"
#include "kernels/formulas.h"
#include "kernels/ranking.h"

namespace ts_cuda {
namespace {

constexpr int THREADS = TS_MAX_TREE_NODES; // more than any k

// Calls visit(token, logit) for this thread's tokens in rising order, with several reads in flight.
template <typename Visit> __device__ void for_each_logit(const float *logits, int vocabulary, Visit visit) {
    constexpr int IN_FLIGHT = 8;
    for (int first = threadIdx.x; first < vocabulary; first += IN_FLIGHT * THREADS) {
        float values[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            values[i] = __ldg(logits + ts_min(first + i * THREADS, vocabulary - 1));
        }
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            if (first + i * THREADS < vocabulary) {
                visit(first + i * THREADS, values[i]);
            }
        }
    }
}

__device__ uint64_t best_of_thread(const float *logits, int vocabulary) {
    uint64_t best = 0;
    for_each_logit(logits, vocabulary,
                   [&](int token, float logit) { best = ts_higher_key(best, ts_rank_key(logit, token)); });
    return best;
}

// A bitonic sort, highest first, with barriers before and after. `count` is a power of two, at most 2 * THREADS.
__device__ void sort_falling(uint64_t *keys, int count) {
    for (int run = 2; run <= count; run *= 2) {
        for (int distance = run / 2; distance > 0; distance /= 2) {
            __syncthreads();
            const int low = 2 * threadIdx.x - (threadIdx.x & (distance - 1));
            if (low < count && (keys[low] < keys[low + distance]) == ((low & run) == 0)) {
                uint64_t key = keys[low];
                keys[low] = keys[low + distance];
                keys[low + distance] = key;
            }
        }
    }
    __syncthreads();
}

// The k-th best of any k or more tokens is a floor under the row's k-th best. The maxima of a few more than k runs of
// threads give a tight one, so that little is left to sort; if too much is, that gives a higher floor.
__global__ void __launch_bounds__(THREADS) top_k_kernel(const ts_top_k_params params) {
    constexpr int CAPACITY = 2 * THREADS;
    __shared__ uint64_t keys[CAPACITY];
    __shared__ int collected;
    const float *logits = params.logits + size_t(blockIdx.x) * params.vocabulary;

    const int runs = ts_min(ts_next_power_of_two(ts_max(2 * params.k, WARP)), THREADS);
    const int run_threads = THREADS / runs;
    const uint64_t best = reduce_lanes(best_of_thread(logits, params.vocabulary), higher{}, run_threads);
    if (threadIdx.x % run_threads == 0) {
        keys[threadIdx.x / run_threads] = best;
    }
    sort_falling(keys, runs);
    const float highest = logits[ts_ranked_id(keys[0])];

    float total;
    for (int count = CAPACITY + 1; count > CAPACITY;) {
        const uint64_t floor = keys[params.k - 1]; // 0, which admits all, if too few runs had a token
        if (threadIdx.x == 0) {
            collected = 0;
        }
        __syncthreads();
        total = 0.0F;
        for_each_logit(logits, params.vocabulary, [&](int token, float logit) {
            total += expf(logit - highest);
            const uint64_t key = ts_rank_key(logit, token);
            const int place = key >= floor ? atomicAdd(&collected, 1) : CAPACITY;
            if (place < CAPACITY) {
                keys[place] = key;
            }
        });
        __syncthreads();
        count = collected;
        const int sorted = ts_next_power_of_two(ts_min(count, CAPACITY));
        if (count + threadIdx.x < sorted) {
            keys[count + threadIdx.x] = 0;
        }
        sort_falling(keys, sorted);
    }

    const float log_total = logf(reduce_block(total, add{}, 0.0F));
    if (threadIdx.x < params.k) {
        const int32_t token = ts_ranked_id(keys[threadIdx.x]);
        params.tokens[size_t(blockIdx.x) * params.k + threadIdx.x] = token;
        params.logprobs[size_t(blockIdx.x) * params.k + threadIdx.x] = (logits[token] - highest) - log_total;
    }
}

__global__ void __launch_bounds__(THREADS) choose_kernel(const __grid_constant__ ts_choose_params params) {
    const float *logits = params.logits + size_t(blockIdx.x) * params.vocabulary;
    const ts_chooser chooser = ts_chooser_for(&params, blockIdx.x);
    uint64_t best = reduce_block(best_of_thread(logits, params.vocabulary), higher{}, uint64_t{0});
    const float highest = logits[ts_ranked_id(best)];

    float total = 0.0F;
    for_each_logit(logits, params.vocabulary, [&](int, float logit) { total += expf(logit - highest); });
    total = reduce_block(total, add{}, 0.0F);
    if (chooser.temperature > 0.0F) {
        best = 0;
        for_each_logit(logits, params.vocabulary, [&](int index, float logit) {
            float score = ts_choice_score(chooser, logit, highest, params.first_token + index);
            best = ts_higher_key(best, ts_rank_key(score, index));
        });
        best = reduce_block(best, higher{}, uint64_t{0});
    }
    if (threadIdx.x == 0) {
        const int32_t index = ts_ranked_id(best);
        ts_cast_vote(&params, blockIdx.x, chooser, {params.first_token + index, logits[index], highest, total});
    }
}

struct ballot : ts_choose_params {
    const ts_vote *all_votes;
    int ranks;
};

// A thread for each row.
__global__ void count_votes_kernel(const __grid_constant__ ballot params) {
    const int output = blockIdx.x * blockDim.x + threadIdx.x;
    if (output < params.outputs) {
        params.choices[output] =
            ts_count_votes(ts_chooser_for(&params, output), params.all_votes + output, params.ranks, params.outputs);
    }
}

} // namespace

void top_k(ts_device *device, const ts_top_k_params *params) {
    launch<top_k_kernel>(device, params->rows, THREADS, *params);
}

void choose(ts_device *device, const ts_choose_params *params) {
    launch<choose_kernel>(device, params->outputs, THREADS, *params);
}

void count_votes(ts_device *device, const ts_choose_params *params, const ts_vote *votes, int ranks) {
    launch<count_votes_kernel>(device, ts_ceil_div(params->outputs, WARP), WARP, ballot{*params, votes, ranks});
}

} // namespace ts_cuda
