// Argmax and Gumbel-max sampling as a two-level reduction. Each part of a row gives a partial argmax, as each rank's
// slice of the vocabulary does after it.
#include "kernels/cuda/sampling/logit_parts.cuh"
#include "kernels/math/formulas.h"

#include <climits>

namespace ts_cuda {
namespace {

constexpr int MOST_PARTS_IN_ONE_BLOCK = 2 * BLOCK_PARTS;

struct choose_job : ts_choose_params {
    ts_partial_argmax
        *part_partials; // [the grid's rows, parts], in the workspace; their tokens count from `first_token`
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

// The whole warp calls this, and its first lane writes the partial.
template <reach HOW>
__device__ void argmax_of_part(const choose_job &job, ts_chooser chooser, int part, ts_partial_argmax *partials) {
    const float *logits = job.logits + size_t(job.output()) * job.vocabulary;
    const logit_part read = read_part<HOW>(logits, job.vocabulary, part);
    ts_partial_argmax partial = {greedy_token(read, part), read.terms.highest, read.terms.highest, read.terms.total};
    if (chooser.temperature > 0.0F) {
        const int end = ts_min((part + 1) * PART_TOKENS, job.vocabulary);
        uint64_t best = 0;
        for (int index = part * PART_TOKENS + threadIdx.x % WARP; index < end; index += WARP) {
            const float score = ts_choice_score(chooser, logits[index], read.shift, job.first_token + index);
            best = ts_higher_key(best, ts_rank_key(score, index));
        }
        partial.token = ts_ranked_id(reduce_lanes(best, higher{}));
        partial.logit = logits[partial.token];
    }
    if (threadIdx.x % WARP == 0) {
        partials[part] = partial;
    }
}

// The whole block calls this.
__device__ void merge_partials(const choose_job &job, ts_chooser chooser, const ts_partial_argmax *partials) {
    const softmax_terms terms = merge_terms(partials, job.parts);
    uint64_t best = 0;
    for (int part = threadIdx.x; part < job.parts; part += PART_THREADS) {
        const ts_partial_argmax partial = partials[part];
        const float score = ts_choice_score(chooser, partial.logit, terms.highest, job.first_token + partial.token);
        best = ts_higher_key(best, ts_rank_key(score, partial.token));
    }
    const int index = ts_ranked_id(reduce_block(best, higher{}, uint64_t{0}));
    if (threadIdx.x == 0) {
        ts_partial_argmax_of(
            &job, job.output(), chooser,
            {job.first_token + index, partials[index / PART_TOKENS].logit, terms.highest, terms.total});
    }
}

template <reach HOW>
__global__ void __launch_bounds__(PART_THREADS)
    choose_in_one_block_kernel(const __grid_constant__ choose_job job, const pdl_state pdl) {
    __shared__ ts_partial_argmax partials[MOST_PARTS_IN_ONE_BLOCK];
    const ts_chooser chooser = ts_chooser_for(&job, job.output());
    pdl.wait();
    for (int part = threadIdx.x / WARP; part < job.parts; part += BLOCK_PARTS) {
        argmax_of_part<HOW>(job, chooser, part, partials);
    }
    __syncthreads();
    merge_partials(job, chooser, partials);
}

template <reach HOW>
__global__ void __launch_bounds__(PART_THREADS, 4)
    partial_argmax_kernel(const __grid_constant__ choose_job job, const pdl_state pdl) {
    const ts_chooser chooser = ts_chooser_for(&job, job.output());
    const int part = blockIdx.y * BLOCK_PARTS + threadIdx.x / WARP;
    pdl.wait();
    if (part < job.parts) {
        argmax_of_part<HOW>(job, chooser, part, job.part_partials + blockIdx.x * job.parts);
    }
}

__global__ void __launch_bounds__(PART_THREADS)
    merge_partials_kernel(const __grid_constant__ choose_job job, const pdl_state pdl) {
    const ts_chooser chooser = ts_chooser_for(&job, job.output());
    pdl.wait();
    merge_partials(job, chooser, job.part_partials + blockIdx.x * job.parts);
}

template <reach HOW> void choose_by_parts(ts_device *device, const ts_choose_params &params) {
    const int parts = ts_ceil_div(params.vocabulary, PART_TOKENS);
    if (parts <= MOST_PARTS_IN_ONE_BLOCK) {
        launch<choose_in_one_block_kernel<HOW>>(device, params.outputs, PART_THREADS,
                                                choose_job{params, nullptr, parts, 0});
        return;
    }
    in_workspace_batches(params.outputs, parts * sizeof(ts_partial_argmax), [&](int first, int rows) {
        const choose_job job = {params, reinterpret_cast<ts_partial_argmax *>(gpu_of(device)->workspace), parts, first};
        launch<partial_argmax_kernel<HOW>>(device, dim3(rows, ts_ceil_div(parts, BLOCK_PARTS)), PART_THREADS, job);
        launch<merge_partials_kernel>(device, rows, PART_THREADS, job);
    });
}

struct ballot : ts_choose_params {
    const ts_partial_argmax *all_partials;
    int ranks;
};

// A thread for each row.
__global__ void combine_argmax_kernel(const __grid_constant__ ballot params, const pdl_state pdl) {
    pdl.wait();
    const int output = blockIdx.x * blockDim.x + threadIdx.x;
    if (output < params.outputs) {
        params.choices[output] = ts_combine_argmax(ts_chooser_for(&params, output), params.all_partials + output,
                                                   params.ranks, params.outputs);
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

void combine_argmax(ts_device *device, const ts_choose_params *params, const ts_partial_argmax *partials, int ranks) {
    launch<combine_argmax_kernel>(device, ts_ceil_div(params->outputs, WARP), WARP, ballot{*params, partials, ranks});
}

} // namespace ts_cuda
