// The target's choice of a token. Each part of a row votes, as each rank's slice of the vocabulary does after it.
#include "kernels/cuda/sampling/logit_parts.cuh"
#include "kernels/math/formulas.h"

#include <climits>

namespace ts_cuda {
namespace {

constexpr int MOST_PARTS_IN_ONE_BLOCK = 2 * BLOCK_PARTS;

struct choose_job : ts_choose_params {
    ts_vote *part_votes; // [the grid's rows, parts], in the workspace; their tokens count from `first_token`
    int parts;
    int first_output; // of the grid

    __device__ int output() const {
        return first_output + blockIdx.x;
    }
};

// The lowest token that has the part's highest logit, or its first if all are NaN.
__device__ int greedy_token(const logit_part &read, int part) {
    int token = INT_MAX;
#pragma unroll
    for (int chunk = PART_CHUNKS - 1; chunk >= 0; chunk--) {
#pragma unroll
        for (int i = QUAD - 1; i >= 0; i--) {
            token = read.logits[chunk].at[i] == read.terms.highest ? quad_token(part, chunk) + i : token;
        }
    }
    token = __reduce_min_sync(ALL_LANES, token);
    return token == INT_MAX ? part * PART_TOKENS : token;
}

// The whole warp calls this, and its first lane writes the vote.
template <reach HOW>
__device__ void vote_for_part(const choose_job &job, ts_chooser chooser, int part, ts_vote *votes) {
    const float *logits = job.logits + size_t(job.output()) * job.vocabulary;
    const logit_part read = read_part<HOW>(logits, job.vocabulary, part);
    ts_vote vote = {greedy_token(read, part), read.terms.highest, read.terms.highest, read.terms.total};
    if (chooser.temperature > 0.0F) {
        const int end = ts_min((part + 1) * PART_TOKENS, job.vocabulary);
        uint64_t best = 0;
        for (int index = part * PART_TOKENS + threadIdx.x % WARP; index < end; index += WARP) {
            const float score = ts_choice_score(chooser, logits[index], read.shift, job.first_token + index);
            best = ts_higher_key(best, ts_rank_key(score, index));
        }
        vote.token = ts_ranked_id(reduce_lanes(best, higher{}));
        vote.logit = logits[vote.token];
    }
    if (threadIdx.x % WARP == 0) {
        votes[part] = vote;
    }
}

// The whole block calls this.
__device__ void merge_votes(const choose_job &job, ts_chooser chooser, const ts_vote *votes) {
    const softmax_terms terms = merge_terms(votes, job.parts);
    uint64_t best = 0;
    for (int part = threadIdx.x; part < job.parts; part += PART_THREADS) {
        const ts_vote vote = votes[part];
        const float score = ts_choice_score(chooser, vote.logit, terms.highest, job.first_token + vote.token);
        best = ts_higher_key(best, ts_rank_key(score, vote.token));
    }
    const int index = ts_ranked_id(reduce_block(best, higher{}, uint64_t{0}));
    if (threadIdx.x == 0) {
        ts_cast_vote(&job, job.output(), chooser,
                     {job.first_token + index, votes[index / PART_TOKENS].logit, terms.highest, terms.total});
    }
}

template <reach HOW>
__global__ void __launch_bounds__(PART_THREADS)
    choose_in_one_block_kernel(const __grid_constant__ choose_job job, const pdl_state pdl) {
    __shared__ ts_vote votes[MOST_PARTS_IN_ONE_BLOCK];
    const ts_chooser chooser = ts_chooser_for(&job, job.output());
    pdl.wait();
    for (int part = threadIdx.x / WARP; part < job.parts; part += BLOCK_PARTS) {
        vote_for_part<HOW>(job, chooser, part, votes);
    }
    __syncthreads();
    merge_votes(job, chooser, votes);
}

template <reach HOW>
__global__ void __launch_bounds__(PART_THREADS, 4)
    vote_kernel(const __grid_constant__ choose_job job, const pdl_state pdl) {
    const ts_chooser chooser = ts_chooser_for(&job, job.output());
    const int part = blockIdx.y * BLOCK_PARTS + threadIdx.x / WARP;
    pdl.wait();
    if (part < job.parts) {
        vote_for_part<HOW>(job, chooser, part, job.part_votes + blockIdx.x * job.parts);
    }
}

__global__ void __launch_bounds__(PART_THREADS)
    merge_votes_kernel(const __grid_constant__ choose_job job, const pdl_state pdl) {
    const ts_chooser chooser = ts_chooser_for(&job, job.output());
    pdl.wait();
    merge_votes(job, chooser, job.part_votes + blockIdx.x * job.parts);
}

template <reach HOW> void choose_by_parts(ts_device *device, const ts_choose_params &params) {
    const int parts = ts_ceil_div(params.vocabulary, PART_TOKENS);
    if (parts <= MOST_PARTS_IN_ONE_BLOCK) {
        launch<choose_in_one_block_kernel<HOW>>(device, params.outputs, PART_THREADS,
                                                choose_job{params, nullptr, parts, 0});
        return;
    }
    in_workspace_batches(params.outputs, parts * sizeof(ts_vote), [&](int first, int rows) {
        const choose_job job = {params, reinterpret_cast<ts_vote *>(gpu_of(device)->workspace), parts, first};
        launch<vote_kernel<HOW>>(device, dim3(rows, ts_ceil_div(parts, BLOCK_PARTS)), PART_THREADS, job);
        launch<merge_votes_kernel>(device, rows, PART_THREADS, job);
    });
}

struct ballot : ts_choose_params {
    const ts_vote *all_votes;
    int ranks;
};

// A thread for each row.
__global__ void count_votes_kernel(const __grid_constant__ ballot params, const pdl_state pdl) {
    pdl.wait();
    const int output = blockIdx.x * blockDim.x + threadIdx.x;
    if (output < params.outputs) {
        params.choices[output] =
            ts_count_votes(ts_chooser_for(&params, output), params.all_votes + output, params.ranks, params.outputs);
    }
}

} // namespace

void choose(ts_device *device, const ts_choose_params *params) {
    if (has_whole_quads(params->logits, params->vocabulary)) {
        choose_by_parts<reach::f32>(device, *params);
    } else {
        choose_by_parts<reach::elements>(device, *params);
    }
}

void count_votes(ts_device *device, const ts_choose_params *params, const ts_vote *votes, int ranks) {
    launch<count_votes_kernel>(device, ts_ceil_div(params->outputs, WARP), WARP, ballot{*params, votes, ranks});
}

} // namespace ts_cuda
