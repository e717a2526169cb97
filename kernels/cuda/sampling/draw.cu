// The operations of sampling.h that read a row's logits once: joining the ranks' slices, masking, Gumbel-max sampling,
// and the drafter's noise blend.
#include "kernels/cuda/sampling/logit_parts.cuh"
#include "kernels/cuda/sampling/logit_tiles.cuh"
#include "kernels/math/noise_blend.h"

namespace ts_cuda {
namespace {

// The grid's z is the rank, and its tiles are those of that rank's slice.
__global__ void __launch_bounds__(TILE_THREADS)
    join_slices_kernel(const __grid_constant__ ts_join_slices_params params, const pdl_state pdl) {
    pdl.wait();
    const int start = params.starts[blockIdx.z];
    const int width = params.starts[blockIdx.z + 1] - start;
    const tile_logits logits(params.slices + blockIdx.z * params.rank_step + size_t(blockIdx.x) * width, width);
    float *out = params.out + size_t(blockIdx.x) * params.starts[params.ranks] + start;
#pragma unroll
    for (int i = 0; i < THREAD_TOKENS; i++) {
        if (tile_token(i) < width) {
            out[tile_token(i)] = logits.at[i];
        }
    }
}

__global__ void __launch_bounds__(TILE_THREADS)
    mask_logits_kernel(const __grid_constant__ ts_mask_logits_params params, const pdl_state pdl) {
    pdl.wait();
    const ts_logit_row row = ts_logit_row_at(&params.rows, blockIdx.x);
    if (!ts_changes_choice(&row.processors)) {
        return;
    }
    const size_t start = size_t(blockIdx.x) * params.rows.vocabulary;
    tile_logits logits(params.logits + start, params.rows.vocabulary);
    // All the loads come before the first store, which might otherwise alias them.
#pragma unroll
    for (int i = 0; i < THREAD_TOKENS; i++) {
        if (tile_token(i) < params.rows.vocabulary) {
            logits.at[i] = ts_masked_logit(&params, blockIdx.x, tile_token(i), logits.at[i]);
        }
    }
#pragma unroll
    for (int i = 0; i < THREAD_TOKENS; i++) {
        if (tile_token(i) < params.rows.vocabulary) {
            params.masked[start + tile_token(i)] = logits.at[i];
        }
    }
}

struct draw_job : ts_draw_params {
    uint64_t *tile_best; // [the grid's rows, tiles], in the workspace
    int tiles;
    int first_output; // of the grid
    int id_bits;
};

__global__ void __launch_bounds__(TILE_THREADS)
    draw_from_tile_kernel(const __grid_constant__ draw_job job, const pdl_state pdl) {
    const int output = job.first_output + int(blockIdx.x);
    const ts_logit_row row = ts_logit_row_at(&job.rows, output);
    pdl.wait();
    uint64_t best = 0;
    if (ts_changes_choice(&row.processors)) {
        const tile_logits logits(job.adjusted + size_t(output) * job.rows.vocabulary, job.rows.vocabulary);
        const ts_chooser chooser = ts_chooser_of_row(&job.rows.batch, row.index);
        const ts_cutoff cutoff = job.cutoffs[output];
#pragma unroll
        for (int i = 0; i < THREAD_TOKENS; i++) {
            if (tile_token(i) < job.rows.vocabulary) {
                best = ts_higher_key(best, ts_draw_key(chooser, cutoff, logits.at[i], tile_token(i), job.id_bits));
            }
        }
    }
    best = reduce_block(best, higher{}, uint64_t{0});
    if (threadIdx.x == 0) {
        job.tile_best[size_t(blockIdx.x) * job.tiles + blockIdx.y] = best;
    }
}

// One warp for each row.
__global__ void finish_draw_kernel(const __grid_constant__ draw_job job, const pdl_state pdl) {
    static_assert(TS_MAX_TOP_LOGPROBS <= WARP);
    pdl.wait();
    const int output = job.first_output + int(blockIdx.x);
    uint64_t best = 0;
    for (int tile = threadIdx.x; tile < job.tiles; tile += WARP) {
        best = ts_higher_key(best, job.tile_best[size_t(blockIdx.x) * job.tiles + tile]);
    }
    best = reduce_lanes(best, higher{});
    if (threadIdx.x == 0) {
        job.choices[output] = ts_drawn_choice(&job, output, best);
    }
    if (int(threadIdx.x) < job.top_count) {
        ts_write_alternative(&job, output, int(threadIdx.x));
    }
}

__global__ void __launch_bounds__(TILE_THREADS)
    blend_noise_kernel(const __grid_constant__ ts_blend_noise_params params, const pdl_state pdl) {
    const ts_logit_row row = ts_logit_row_at(&params.rows, blockIdx.x);
    pdl.wait();
    if (row.span.temperature <= 0.0F) {
        return;
    }
    float *scores = params.logits + size_t(blockIdx.x) * params.rows.vocabulary;
    const tile_logits logits(scores, params.rows.vocabulary);
    const ts_noise_blend blend = ts_noise_blend_for(&params, &row, blockIdx.x);
#pragma unroll
    for (int i = 0; i < THREAD_TOKENS; i++) {
        if (tile_token(i) < params.rows.vocabulary) {
            scores[tile_token(i)] = ts_blended_score(blend, logits.at[i], tile_token(i));
        }
    }
}

} // namespace

void join_slices(ts_device *device, const ts_join_slices_params *params) {
    int widest = 1;
    for (int rank = 0; rank < params->ranks; rank++) {
        widest = ts_max(widest, params->starts[rank + 1] - params->starts[rank]);
    }
    launch<join_slices_kernel>(device, dim3(params->rows, tiles_in(widest), params->ranks), TILE_THREADS, *params);
}

void mask_logits(ts_device *device, const ts_mask_logits_params *params) {
    const dim3 grid(params->rows.count, tiles_in(params->rows.vocabulary));
    launch<mask_logits_kernel>(device, grid, TILE_THREADS, *params);
}

void draw(ts_device *device, const ts_draw_params *params) {
    const int tiles = tiles_in(params->rows.vocabulary);
    auto *tile_best = reinterpret_cast<uint64_t *>(gpu_of(device)->workspace);
    in_workspace_batches(params->rows.count, tiles * sizeof *tile_best, [&](int first, int rows) {
        const draw_job job = {*params, tile_best, tiles, first, ts_id_bits(params->rows.vocabulary)};
        launch<draw_from_tile_kernel>(device, dim3(rows, tiles), TILE_THREADS, job);
        launch<finish_draw_kernel>(device, rows, WARP, job);
    });
}

void blend_noise(ts_device *device, const ts_blend_noise_params *params) {
    const dim3 grid(params->rows.count, tiles_in(params->rows.vocabulary));
    launch<blend_noise_kernel>(device, grid, TILE_THREADS, *params);
}

} // namespace ts_cuda
