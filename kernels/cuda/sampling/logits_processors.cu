// Bias and penalties, and the search for each row's cutoff that logits_processors.h describes.
//
// A pass of the search is one launch, in which each tile adds to the row's histogram for one digit. Every block of the
// next launch reads that histogram for itself, and all come to the same bin; so blocks never wait for each other.
#include "kernels/cuda/sampling/logit_parts.cuh"
#include "kernels/cuda/sampling/logit_tiles.cuh"
#include "kernels/math/logits_processors.h"

namespace ts_cuda {
namespace {

constexpr int MOST_PASSES = 2 * TS_MOST_DIGITS;
constexpr int THREAD_BINS = TS_DIGIT_BINS / TILE_THREADS;
// Shared memory has no 64-bit addition, so a weight is added as two halves, whose sums over a tile fit in 32 bits.
constexpr int HALF_BITS = TS_MASS_BITS / 2;
static_assert(THREAD_BINS * TILE_THREADS == TS_DIGIT_BINS);
static_assert((uint64_t{TILE_TOKENS} << (TS_MASS_BITS - HALF_BITS)) <= UINT32_MAX);

// One row's part of the workspace.
struct row_search {
    unsigned long long bins[MOST_PASSES][TS_DIGIT_BINS];
    ts_search before[MOST_PASSES]; // as each pass found it
    float tile_highest[TS_MAX_PROCESSED_VOCABULARY / TILE_TOKENS];
};

struct processors_job : ts_process_logits_params {
    row_search *searches; // [the grid's rows]
    int first_output;     // of the grid
    int id_bits, digits;
    int passes; // top_k's, if any row has one, and then top_p's
    int pass;   // of this launch; `passes` after the last

    __device__ int output() const {
        return first_output + int(blockIdx.x);
    }
    __device__ size_t row_start() const {
        return size_t(output()) * rows.vocabulary;
    }
    __device__ ts_weighing weighing_of(int some_pass) const {
        return any_top_k && some_pass < digits ? TS_BY_COUNT : TS_BY_MASS;
    }
};

// Fills the tallies of the block's tile, which start at 0.
__device__ void tally_tokens(const processors_job &job, const ts_logit_row &row, uint32_t *tallies) {
    constexpr int IN_FLIGHT = 4;
    const int first_token = int(blockIdx.y) * TILE_TOKENS;
    for (int first = ts_first_counted(&job, &row) + int(threadIdx.x); first <= row.position;
         first += IN_FLIGHT * TILE_THREADS) {
        int places[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            const int position = first + i * TILE_THREADS;
            places[i] = position <= row.position ? ts_token_seen_at(&job, &row, position) - first_token : -1;
        }
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            if (places[i] < 0 || places[i] >= TILE_TOKENS) {
                continue;
            }
            if (first + i * TILE_THREADS < row.processors.prompt_length) {
                atomicOr(&tallies[places[i]], uint32_t{TS_IN_PROMPT});
            } else {
                atomicAdd(&tallies[places[i]], uint32_t{TS_IN_OUTPUT});
            }
        }
    }
}

// Also finds each tile's highest logit, and clears the histograms.
__global__ void __launch_bounds__(TILE_THREADS)
    adjust_kernel(const __grid_constant__ processors_job job, const pdl_state pdl) {
    __shared__ float biased[TILE_TOKENS];
    __shared__ uint32_t tallies[TILE_TOKENS];
    const ts_logit_row row = ts_logit_row_at(&job.rows, job.output());
    pdl.wait();
    if (!ts_changes_choice(&row.processors)) {
        return;
    }
    const tile_logits logits(job.logits + job.row_start(), job.rows.vocabulary);
#pragma unroll
    for (int i = 0; i < THREAD_TOKENS; i++) {
        biased[place_in_tile(i)] = logits.at[i];
        tallies[place_in_tile(i)] = 0;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < row.processors.bias_count; i += TILE_THREADS) {
        const ts_logit_bias entry = job.biases[row.processors.first_bias + i];
        if (entry.token >= 0 && entry.token / TILE_TOKENS == int(blockIdx.y)) {
            biased[entry.token % TILE_TOKENS] += entry.bias;
        }
    }
    tally_tokens(job, row, tallies);
    __syncthreads();

    float highest = -INFINITY;
#pragma unroll
    for (int i = 0; i < THREAD_TOKENS; i++) {
        if (tile_token(i) < job.rows.vocabulary) {
            const float logit = ts_penalised(&row.processors, biased[place_in_tile(i)], tallies[place_in_tile(i)]);
            job.adjusted[job.row_start() + tile_token(i)] = logit;
            highest = fmaxf(highest, logit);
        }
    }
    highest = reduce_block(highest, higher{}, -INFINITY);
    row_search &own = job.searches[blockIdx.x];
    if (threadIdx.x == 0) {
        own.tile_highest[blockIdx.y] = highest;
    }
    for (int pass = blockIdx.y; pass < job.passes; pass += gridDim.y) {
        for (int bin = threadIdx.x; bin < TS_DIGIT_BINS; bin += TILE_THREADS) {
            own.bins[pass][bin] = 0;
        }
    }
}

struct running_sum {
    uint64_t before; // over the threads before this one
    uint64_t total;
};

// The whole block calls this, once.
__device__ running_sum sum_over_block(uint64_t value) {
    constexpr int WARPS = TILE_THREADS / WARP;
    __shared__ uint64_t by_warp[WARPS];
    const int lane = threadIdx.x % WARP;
    const int warp = threadIdx.x / WARP;
    uint64_t through_lane = value;
    for (int distance = 1; distance < WARP; distance *= 2) {
        const uint64_t earlier = __shfl_up_sync(ALL_LANES, through_lane, distance);
        through_lane += lane >= distance ? earlier : 0;
    }
    if (lane == WARP - 1) {
        by_warp[warp] = through_lane;
    }
    __syncthreads();
    running_sum sum = {through_lane - value, 0};
    for (int other = 0; other < WARPS; other++) {
        sum.before += other < warp ? by_warp[other] : 0;
        sum.total += by_warp[other];
    }
    return sum;
}

// The whole block calls this, once. Threads take the bins from the highest down.
__device__ ts_search read_histogram(const processors_job &job, const ts_logit_row &row, int pass) {
    __shared__ int found_bin;
    __shared__ uint64_t found_above;
    const row_search &own = job.searches[blockIdx.x];
    const int digit = pass % job.digits;
    const int first_bin = TS_DIGIT_BINS - 1 - int(threadIdx.x) * THREAD_BINS;
    ts_search search = own.before[pass];
    uint64_t weights[THREAD_BINS];
    uint64_t weight = 0;
#pragma unroll
    for (int i = 0; i < THREAD_BINS; i++) {
        weights[i] = own.bins[pass][first_bin - i];
        weight += weights[i];
    }
    const running_sum sum = sum_over_block(weight);
    if (digit == 0) {
        search.wanted = ts_kept_weight(&row.processors, job.weighing_of(pass), sum.total);
    }
    // Exactly one bin passes this test. Bin 0 takes what is left, as in a row of NaN, which weighs nothing.
    uint64_t above = sum.before;
#pragma unroll
    for (int i = 0; i < THREAD_BINS; i++) {
        if (above < search.wanted && (above + weights[i] >= search.wanted || first_bin - i == 0)) {
            found_bin = first_bin - i;
            found_above = above;
        }
        above += weights[i];
    }
    __syncthreads();
    return ts_search_enter(search, found_bin, found_above, digit, job.id_bits);
}

// The whole block calls this, once: the search as the earlier launches left it.
__device__ ts_search resume_search(const processors_job &job, const ts_logit_row &row) {
    const row_search &own = job.searches[blockIdx.x];
    if (job.pass == 0) {
        float highest = -INFINITY;
        for (int tile = threadIdx.x; tile < tiles_in(job.rows.vocabulary); tile += TILE_THREADS) {
            highest = fmaxf(highest, own.tile_highest[tile]);
        }
        return ts_search_start(&row, reduce_block(highest, higher{}, -INFINITY), job.id_bits);
    }
    const int last = job.pass - 1;
    return ts_is_searched(&row.processors, job.weighing_of(last)) ? read_histogram(job, row, last) : own.before[last];
}

__global__ void __launch_bounds__(TILE_THREADS)
    weigh_kernel(const __grid_constant__ processors_job job, const pdl_state pdl) {
    __shared__ uint32_t high_halves[TS_DIGIT_BINS];
    __shared__ uint32_t low_halves[TS_DIGIT_BINS];
    const ts_logit_row row = ts_logit_row_at(&job.rows, job.output());
    pdl.wait();
    const ts_weighing weighing = job.weighing_of(job.pass);
    const bool searched = ts_is_searched(&row.processors, weighing);
    if (!ts_changes_choice(&row.processors) || (!searched && blockIdx.y > 0)) {
        return;
    }
    const tile_logits logits(job.adjusted + job.row_start(), job.rows.vocabulary);
    const ts_search search = resume_search(job, row);
    row_search &own = job.searches[blockIdx.x];
    if (blockIdx.y == 0 && threadIdx.x == 0) {
        own.before[job.pass] = search;
    }
    if (!searched) {
        return;
    }
    for (int bin = threadIdx.x; bin < TS_DIGIT_BINS; bin += TILE_THREADS) {
        high_halves[bin] = 0;
        low_halves[bin] = 0;
    }
    __syncthreads();
    const int digit = job.pass % job.digits;
#pragma unroll
    for (int i = 0; i < THREAD_TOKENS; i++) {
        if (tile_token(i) >= job.rows.vocabulary) {
            continue;
        }
        const uint64_t key = ts_order_key(logits.at[i], tile_token(i), job.id_bits);
        const int bin = ts_search_bin(&search, key, digit, job.id_bits);
        const uint64_t weight = bin >= 0 ? ts_token_weight(&row, weighing, logits.at[i], search.cutoff.highest) : 0;
        if (weight > 0) {
            atomicAdd(&low_halves[bin], uint32_t(weight) & ((1U << HALF_BITS) - 1));
        }
        if (weight >> HALF_BITS > 0) {
            atomicAdd(&high_halves[bin], uint32_t(weight >> HALF_BITS));
        }
    }
    __syncthreads();
    for (int bin = threadIdx.x; bin < TS_DIGIT_BINS; bin += TILE_THREADS) {
        const unsigned long long weight = (uint64_t{high_halves[bin]} << HALF_BITS) + low_halves[bin];
        if (weight > 0) {
            atomicAdd(&own.bins[job.pass][bin], weight);
        }
    }
}

// One block for each row.
__global__ void __launch_bounds__(TILE_THREADS)
    cutoff_kernel(const __grid_constant__ processors_job job, const pdl_state pdl) {
    const ts_logit_row row = ts_logit_row_at(&job.rows, job.output());
    pdl.wait();
    if (!ts_changes_choice(&row.processors)) {
        return;
    }
    const ts_search search = resume_search(job, row);
    if (threadIdx.x == 0) {
        job.cutoffs[job.output()] = search.cutoff;
    }
}

} // namespace

void process_logits(ts_device *device, const ts_process_logits_params *params) {
    const int id_bits = ts_id_bits(params->rows.vocabulary);
    const int digits = ts_key_digits(id_bits);
    const int passes = (int(params->any_top_k) + int(params->any_top_p)) * digits;
    auto *searches = reinterpret_cast<row_search *>(gpu_of(device)->workspace);
    in_workspace_batches(params->rows.count, sizeof(row_search), [&](int first, int rows) {
        const dim3 grid(rows, tiles_in(params->rows.vocabulary));
        processors_job job = {*params, searches, first, id_bits, digits, passes, 0};
        launch<adjust_kernel>(device, grid, TILE_THREADS, job);
        for (; job.pass < passes; job.pass++) {
            launch<weigh_kernel>(device, grid, TILE_THREADS, job);
        }
        launch<cutoff_kernel>(device, rows, TILE_THREADS, job);
    });
}

} // namespace ts_cuda
