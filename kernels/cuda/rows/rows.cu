// Row-wise kernels: the batch's layout, the embedding lookup, sums of rows, the experts' weighted sum, and RMSNorm
// fused with the residual addition.
#include "kernels/cuda/rows/norm.cuh"
#include "kernels/math/visibility.h"

namespace ts_cuda {
namespace {

constexpr int THREADS = 256;
constexpr int BLOCK_COLUMNS = THREADS * QUAD;

__global__ void layout_kernel(const __grid_constant__ ts_batch batch, const pdl_state pdl) {
    pdl.wait();
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < batch.row_count) {
        ts_lay_out_row(&batch, row);
    }
}

template <reach HOW> __global__ void embed_kernel(const __grid_constant__ ts_embed_params params, const pdl_state pdl) {
    const int column = blockIdx.y * BLOCK_COLUMNS + threadIdx.x * QUAD;
    pdl.wait();
    const int held = ts_embedding_row(&params, params.tokens[blockIdx.x]);
    const cursor from = cursor_at(params.table, ts_max(held, 0), column, held >= 0 ? params.width : 0);
    store_quads<HOW>(cursor_at(params.out, blockIdx.x, column, params.width), {load_quad<HOW>(from)});
}

template <reach HOW, int ROWS_AT_ONCE>
__global__ void __launch_bounds__(THREADS, 4) add_rows_kernel(const ts_add_rows_params params, const pdl_state pdl) {
    const int column = blockIdx.x * BLOCK_COLUMNS + threadIdx.x * QUAD;
    const cursor in = cursor_at(params.in, 0, column, params.width);
    const cursor out = cursor_at(params.out, 0, column, params.width);
    pdl.wait();
    quad sum = {};
#pragma unroll 1
    for (int first = 0; first < params.rows; first += ROWS_AT_ONCE) {
        quad terms[ROWS_AT_ONCE];
#pragma unroll
        for (int i = 0; i < ROWS_AT_ONCE; i++) {
            terms[i] = load_quad<HOW>(rows_down(in, first + i, params.in.stride, first + i < params.rows));
        }
#pragma unroll
        for (const quad &term : terms) {
            add_quad(sum, term);
        }
    }
#pragma unroll
    for (float &value : sum.at) {
        value = rounded_to(params.precision, value);
    }
    store_quads<HOW>(out, {sum});
}

// A thread loads this many picks before it uses any, and before it knows whether the row is padding.
constexpr int PICKS_AT_ONCE = 8;

template <reach HOW>
__device__ void add_picks(quad &sum, const cursor &picks, int stride, const float *pick_weights, int count) {
    quad values[PICKS_AT_ONCE];
    float weights[PICKS_AT_ONCE];
#pragma unroll
    for (int j = 0; j < PICKS_AT_ONCE; j++) {
        values[j] = load_quad<HOW>(rows_down(picks, j, stride, j < count));
        weights[j] = j < count ? pick_weights[j] : 0.0F;
    }
#pragma unroll
    for (int i = 0; i < PICKS_AT_ONCE * QUAD; i++) {
        sum.at[i % QUAD] = fmaf(weights[i / QUAD], values[i / QUAD].at[i % QUAD], sum.at[i % QUAD]);
    }
}

template <reach HOW>
__global__ void __launch_bounds__(THREADS, 4)
    mix_experts_kernel(const ts_mix_experts_params params, const pdl_state pdl) {
    pdl.start();
    const int column = blockIdx.y * BLOCK_COLUMNS + threadIdx.x * QUAD;
    const int top_k = params.routing.top_k;
    const int stride = params.picks.stride;
    const int first_pick = blockIdx.x * top_k;
    const cursor picks = cursor_at(params.picks, first_pick, column, params.width);
    const cursor out = cursor_at(f32_rows(params.out, params.width), blockIdx.x, column, params.width);
    pdl.wait();
    const int first_expert = params.routing.experts[first_pick];
    const quad before = load_quad<AS_F32<HOW>>({out.address, TS_F32, params.accumulate ? out.left : 0});
    quad sum = before;
    const float *weights = params.routing.weights + first_pick;
    add_picks<HOW>(sum, picks, stride, weights, top_k); // outside the loop, so that its loads join the two above
#pragma unroll 1
    for (int first = PICKS_AT_ONCE; first < top_k; first += PICKS_AT_ONCE) {
        add_picks<HOW>(sum, rows_down(picks, first, stride, true), stride, weights + first, top_k - first);
    }
    store_quads<HOW>(out, {first_expert >= 0 ? sum : before});
}

__device__ float sum_over_block(float value) {
    return sum_over_row(value, 0, blockDim.x);
}

template <reach HOW, int QUADS>
__device__ void load_with_addend(quad (&values)[QUADS], const ts_norm_params &params, const norm_cursors &at) {
    load_quads<HOW>(values, at.in);
    if (HOW != reach::bf16 && params.addend != nullptr) {
        quad addends[QUADS];
        load_quads<AS_F32<HOW>>(addends, at.addend);
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            add_quad(values[i], addends[i]);
        }
    }
}

template <reach HOW, int QUADS>
__device__ void store_before_norm(const quad (&values)[QUADS], const ts_norm_params &params, const norm_cursors &at) {
    if (HOW != reach::bf16 && params.addend != nullptr) {
        store_quads<HOW>({at.in.address, TS_F32, at.in.left}, values);
    }
    if (params.copy.data != nullptr) {
        store_quads<HOW>(at.copy, values);
    }
}

// For a row that fits the block's registers.
template <reach HOW, int QUADS>
__global__ void __launch_bounds__(MOST_HELD_COLUMNS / QUADS / QUAD)
    norm_kernel(const __grid_constant__ ts_norm_params params, const pdl_state pdl) {
    pdl.start();
    const norm_cursors at = cursors_for<QUADS>(params, blockIdx.x, threadIdx.x, 0);
    quad values[QUADS];
    quad weights[QUADS];
    load_quads<AS_F32<HOW>>(weights, at.weight);
    pdl.wait();
    load_with_addend<HOW>(values, params, at);
    store_before_norm<HOW>(values, params, at);
    normalize(values, ts_inverse_rms(sum_over_block(sum_of_squares(values)), params.width, params.epsilon), weights);
    store_quads<HOW>(at.out, values);
}

// A wider row is read twice.
template <reach HOW>
__global__ void wide_norm_kernel(const __grid_constant__ ts_norm_params params, const pdl_state pdl) {
    quad values[FEW_QUADS];
    quad weights[FEW_QUADS];
    float squares = 0.0F;
    pdl.wait();
    for (int start = 0; start < params.width; start += FEW_QUADS * BLOCK_COLUMNS) {
        const norm_cursors at = cursors_for<FEW_QUADS>(params, blockIdx.x, threadIdx.x, start);
        load_with_addend<HOW>(values, params, at);
        store_before_norm<HOW>(values, params, at);
        squares += sum_of_squares(values);
    }
    const float scale = ts_inverse_rms(sum_over_block(squares), params.width, params.epsilon);
    for (int start = 0; start < params.width; start += FEW_QUADS * BLOCK_COLUMNS) {
        const norm_cursors at = cursors_for<FEW_QUADS>(params, blockIdx.x, threadIdx.x, start);
        load_quads<HOW>(values, at.in);
        load_quads<AS_F32<HOW>>(weights, at.weight);
        normalize(values, scale, weights);
        store_quads<HOW>(at.out, values);
    }
}

template <reach HOW, int QUADS> void launch_norm(ts_device *device, const ts_norm_params &params) {
    launch<norm_kernel<HOW, QUADS>>(device, params.rows, norm_threads(params.width, QUADS), params,
                                    {pdl_trigger::at_start});
}

} // namespace

void layout(ts_device *device, const ts_batch *batch) {
    launch<layout_kernel>(device, ts_ceil_div(batch->row_count, WARP), WARP, *batch, {pdl_trigger::none});
}

void embed(ts_device *device, const ts_embed_params *params) {
    const dim3 grid(params->rows, ts_ceil_div(params->width, BLOCK_COLUMNS));
    with_reach(reach_of(params->width, params->table, params->out), [&](auto how) {
        launch<embed_kernel<how.value>>(device, grid, THREADS, *params, {pdl_trigger::at_start});
    });
}

void add_rows(ts_device *device, const ts_add_rows_params *params) {
    const int blocks = ts_ceil_div(params->width, BLOCK_COLUMNS);
    with_reach(reach_of(params->width, params->in, params->out), [&](auto how) {
        if (params->rows <= 1) {
            launch<add_rows_kernel<how.value, 1>>(device, blocks, THREADS, *params, {pdl_trigger::at_start});
        } else {
            launch<add_rows_kernel<how.value, 8>>(device, blocks, THREADS, *params, {pdl_trigger::at_start});
        }
    });
}

void mix_experts(ts_device *device, const ts_mix_experts_params *params) {
    const dim3 grid(params->routing.rows, ts_ceil_div(params->width, BLOCK_COLUMNS));
    with_reach(reach_of(params->width, params->picks, f32_rows(params->out, 0)), [&](auto how) {
        launch<mix_experts_kernel<how.value>>(device, grid, THREADS, *params, {pdl_trigger::at_start});
    });
}

void norm(ts_device *device, const ts_norm_params *params) {
    with_reach(reach_of(*params), [&](auto how) {
        if (norm_quads(params->width) == FEW_QUADS) {
            launch_norm<how.value, FEW_QUADS>(device, *params);
        } else if (params->width <= MOST_HELD_COLUMNS) {
            launch_norm<how.value, MANY_QUADS>(device, *params);
        } else {
            launch<wide_norm_kernel<how.value>>(device, params->rows, THREADS, *params, {pdl_trigger::at_start});
        }
    });
}

} // namespace ts_cuda
