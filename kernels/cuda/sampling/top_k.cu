// Top-k selection with log-softmax, which gives the drafter its candidates at each depth.
//
// The k-th best of any k or more tokens is a floor under the row's k-th best. The maxima of a few more than k runs of
// threads give a tight one, so that little is left to sort; if too much is, that gives a higher floor. A long row is
// first surveyed by many blocks, and the block that selects then reads only the chunks whose maxima reach the floor.
#include "kernels/cuda/sampling/logit_parts.cuh"

namespace ts_cuda {
namespace {

constexpr int LEAST_THREADS = 256;
constexpr int MOST_THREADS = TS_MAX_TREE_NODES; // more than any k
constexpr int CAPACITY = 2 * MOST_THREADS;
constexpr int CHUNKS_A_THREAD = 8;
constexpr int LEAST_CHUNKS = LEAST_THREADS / 2; // so that k runs have one
constexpr int MOST_CHUNKS = CHUNKS_A_THREAD * LEAST_THREADS;

// What the survey leaves in the workspace for one row.
struct survey {
    uint32_t levels[MOST_CHUNKS]; // of each chunk's highest logit
    softmax_terms parts[MOST_CHUNKS / PART_CHUNKS];
};

struct top_k_job : ts_top_k_params {
    survey *surveys; // [rows]
    int runs;        // a power of two from k to the block's threads

    __device__ const float *row() const {
        return logits + size_t(blockIdx.x) * vocabulary;
    }
};

template <reach HOW>
__global__ void __launch_bounds__(PART_THREADS, 5)
    survey_kernel(const __grid_constant__ top_k_job job, const pdl_state pdl) {
    const int part = blockIdx.y * BLOCK_PARTS + threadIdx.x / WARP;
    pdl.wait();
    if (part * PART_TOKENS >= job.vocabulary) {
        return;
    }
    const logit_part read = read_part<HOW>(job.row(), job.vocabulary, part);
    if (threadIdx.x % WARP == 0) {
        survey &out = job.surveys[blockIdx.x];
        out.parts[part] = read.terms;
#pragma unroll
        for (int chunk = 0; chunk < PART_CHUNKS; chunk++) {
            out.levels[part * PART_CHUNKS + chunk] = read.levels[chunk];
        }
    }
}

// Calls visit(token, logit) for the thread's share of `count` chunks, of which the i-th is chunk_at(i).
template <reach HOW, typename ChunkAt, typename Visit>
__device__ void for_each_logit(const top_k_job &job, int count, ChunkAt chunk_at, Visit visit) {
    constexpr int IN_FLIGHT = 6;
    const int warps = blockDim.x / WARP;
    for (int first = threadIdx.x / WARP; first < count; first += IN_FLIGHT * warps) {
        int tokens[IN_FLIGHT];
        quad logits[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            tokens[i] = first + i * warps < count ? quad_token(0, chunk_at(first + i * warps)) : job.vocabulary;
            logits[i] = load_quad<HOW>(cursor_at(f32_rows(job.row(), 0), 0, tokens[i], job.vocabulary));
        }
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
#pragma unroll
            for (int j = 0; j < QUAD; j++) {
                if (tokens[i] + (HOW == reach::elements ? j : 0) < job.vocabulary) {
                    visit(tokens[i] + j, logits[i].at[j]);
                }
            }
        }
    }
}

template <reach HOW, typename Visit> __device__ void for_whole_row(const top_k_job &job, Visit visit) {
    for_each_logit<HOW>(
        job, ts_ceil_div(job.vocabulary, CHUNK_TOKENS), [](int chunk) { return chunk; }, visit);
}

// ---- Sorting, highest first, with barriers before and after. The keys all differ. ----

constexpr int MOST_COUNTED = LEAST_THREADS / 2;

// Neighbouring threads share the counting of what is above one key.
__device__ void sort_by_counting(uint64_t *keys, int count) {
    const int sharers = ts_min(blockDim.x / ts_next_power_of_two(count), WARP);
    const int index = threadIdx.x / sharers;
    const int share = threadIdx.x % sharers;
    __syncthreads();
    const uint64_t key = keys[ts_min(index, count - 1)];
    int above = 0;
#pragma unroll 8
    for (int other = share; other < count; other += sharers) {
        above += int(keys[other] > key);
    }
    above = reduce_lanes(above, add{}, sharers);
    __syncthreads();
    if (index < count && share == 0) {
        keys[above] = key;
    }
    __syncthreads();
}

__device__ void sort_bitonic(uint64_t *keys, int count) {
    const int padded = ts_next_power_of_two(count);
    for (int index = count + threadIdx.x; index < padded; index += blockDim.x) {
        keys[index] = 0;
    }
    for (int run = 2; run <= padded; run *= 2) {
        for (int distance = run / 2; distance > 0; distance /= 2) {
            __syncthreads();
            for (int pair = threadIdx.x; pair < padded / 2; pair += blockDim.x) {
                const int low = 2 * pair - (pair & (distance - 1));
                const uint64_t first = keys[low];
                const uint64_t second = keys[low + distance];
                if ((first < second) == ((low & run) == 0)) {
                    keys[low] = second;
                    keys[low + distance] = first;
                }
            }
        }
    }
    __syncthreads();
}

__device__ __noinline__ void sort_falling(uint64_t *keys, int count) {
    if (count <= MOST_COUNTED) {
        sort_by_counting(keys, count);
    } else {
        sort_bitonic(keys, count);
    }
}

// ---- Selecting ----

// Leaves the runs' maxima sorted in `keys`. A thread's `best` is at most the key of a token that no other has seen, or
// 0.
__device__ void sort_runs(const top_k_job &job, uint64_t *keys, uint64_t best) {
    const int run_threads = blockDim.x / job.runs;
    best = reduce_lanes(ts_higher_key(best, threadIdx.x), higher{}, run_threads); // empty runs must differ too
    if (threadIdx.x % run_threads == 0) {
        keys[threadIdx.x / run_threads] = best;
    }
    sort_falling(keys, job.runs);
}

// Goes from sorted runs to the best k tokens. search(floor, visit) visits at least the tokens that reach the floor.
template <typename Search> __device__ void collect_best(const top_k_job &job, uint64_t *keys, Search search) {
    __shared__ int collected;
    for (int count = CAPACITY + 1; count > CAPACITY;) {
        const uint64_t floor = keys[job.k - 1]; // "none", which admits all, if too few runs had a token
        const float floor_logit = ts_level_score(floor >> 32);
        if (threadIdx.x == 0) {
            collected = 0;
        }
        __syncthreads();
        search(floor, [&](int token, float logit) {
            if (!(logit < floor_logit)) {
                const uint64_t key = ts_rank_key(logit, token);
                const int place = key >= floor ? atomicAdd(&collected, 1) : CAPACITY;
                if (place < CAPACITY) {
                    keys[place] = key;
                }
            }
        });
        __syncthreads();
        count = collected;
        sort_falling(keys, ts_min(count, CAPACITY));
    }
}

__device__ void write_best(const top_k_job &job, const uint64_t *keys, softmax_terms terms) {
    if (threadIdx.x < job.k) {
        const size_t index = size_t(blockIdx.x) * job.k + threadIdx.x;
        const int32_t token = ts_ranked_id(keys[threadIdx.x]);
        job.tokens[index] = token;
        job.logprobs[index] = (ts_level_score(keys[threadIdx.x] >> 32) - terms.highest) - logf(terms.total);
    }
}

template <reach HOW>
__global__ void __launch_bounds__(MOST_THREADS)
    select_from_row_kernel(const __grid_constant__ top_k_job job, const pdl_state pdl) {
    __shared__ uint64_t keys[CAPACITY];
    pdl.wait();
    uint64_t best = 0;
    for_whole_row<HOW>(job, [&](int token, float logit) { best = ts_higher_key(best, ts_rank_key(logit, token)); });
    sort_runs(job, keys, best);
    const float highest = ts_level_score(keys[0] >> 32);
    float total;
    collect_best(job, keys, [&](uint64_t, auto visit) {
        total = 0.0F;
        for_whole_row<HOW>(job, [&](int token, float logit) {
            total += expf(logit - highest);
            visit(token, logit);
        });
    });
    write_best(job, keys, {highest, reduce_block(total, add{}, 0.0F)});
}

// A chunk's best key lies between those that its highest logit would have at its last token and at its first.
template <reach HOW>
__global__ void __launch_bounds__(MOST_THREADS)
    select_from_survey_kernel(const __grid_constant__ top_k_job job, const pdl_state pdl) {
    __shared__ uint64_t keys[CAPACITY];
    __shared__ uint16_t listed[MOST_CHUNKS];
    __shared__ int listed_count;
    const survey &surveyed = job.surveys[blockIdx.x];
    const int chunks = ts_ceil_div(job.vocabulary, CHUNK_TOKENS);
    pdl.wait();
    uint32_t levels[CHUNKS_A_THREAD];
#pragma unroll
    for (int i = 0; i < CHUNKS_A_THREAD; i++) {
        const int chunk = threadIdx.x + i * blockDim.x;
        levels[i] = chunk < chunks ? surveyed.levels[chunk] : 0;
    }
    const softmax_terms terms = merge_terms(surveyed.parts, ts_ceil_div(chunks, PART_CHUNKS));
    uint64_t best = 0;
#pragma unroll
    for (int i = 0; i < CHUNKS_A_THREAD; i++) {
        best = ts_higher_key(best, ts_level_key(levels[i], (threadIdx.x + i * blockDim.x + 1) * CHUNK_TOKENS - 1));
    }
    sort_runs(job, keys, best);
    collect_best(job, keys, [&](uint64_t floor, auto visit) {
        if (threadIdx.x == 0) {
            listed_count = 0;
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < CHUNKS_A_THREAD; i++) {
            const int chunk = threadIdx.x + i * blockDim.x;
            if (chunk < chunks && ts_level_key(levels[i], chunk * CHUNK_TOKENS) >= floor) {
                listed[atomicAdd(&listed_count, 1)] = chunk;
            }
        }
        __syncthreads();
        for_each_logit<HOW>(
            job, listed_count, [&](int index) { return listed[index]; }, visit);
    });
    write_best(job, keys, terms);
}

template <reach HOW> void select_best(ts_device *device, const ts_top_k_params &params) {
    const int runs = ts_min(ts_next_power_of_two(ts_max(2 * params.k, WARP)), MOST_THREADS);
    const int chunks = ts_ceil_div(params.vocabulary, CHUNK_TOKENS);
    if (chunks < ts_max(2 * params.k, LEAST_CHUNKS) || chunks > MOST_CHUNKS) {
        const int threads = chunks < LEAST_CHUNKS ? ts_max(runs, LEAST_THREADS) : MOST_THREADS;
        launch<select_from_row_kernel<HOW>>(device, params.rows, threads, top_k_job{params, nullptr, runs});
        return;
    }
    in_workspace_batches(params.rows, sizeof(survey), [&](int first, int rows) {
        top_k_job job = {params, reinterpret_cast<survey *>(gpu_of(device)->workspace), runs};
        job.logits += size_t(first) * params.vocabulary;
        job.tokens += size_t(first) * params.k;
        job.logprobs += size_t(first) * params.k;
        launch<survey_kernel<HOW>>(device, dim3(rows, ts_ceil_div(chunks, PART_CHUNKS * BLOCK_PARTS)), PART_THREADS,
                                   job);
        launch<select_from_survey_kernel<HOW>>(device, rows, ts_max(runs, LEAST_THREADS), job);
    });
}

} // namespace

void top_k(ts_device *device, const ts_top_k_params *params) {
    if (has_whole_quads(params->logits, params->vocabulary)) {
        select_best<reach::f32>(device, *params);
    } else {
        select_best<reach::elements>(device, *params);
    }
}

} // namespace ts_cuda
