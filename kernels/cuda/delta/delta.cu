// Gated DeltaNet's operations, and the kernels that follow its recurrence: the output's norm and gate, the keeping of a
// tree's inputs, and the moving on of the convolution's, which every block of the recurrence has read by then.
#include "kernels/cuda/delta/delta.cuh"

namespace ts_cuda {
namespace {

constexpr int WARPS = 8, THREADS = WARPS * WARP;
static_assert(TS_MAX_DELTA_WIDTH == WARP * QUAD);

// Writes a quad's last inputs, as they are after `steps`, into a state. That may be the one it starts from.
template <reach HOW> __device__ void write_window(const ts_delta_run &run, int steps, int channel, float *state) {
    const int end = ts_delta_channels(run.shape);
    quad inputs[TS_DELTA_TAPS - 1][1];
#pragma unroll
    for (int i = 0; i < TS_DELTA_TAPS - 1; i++) {
        inputs[i][0] = load_quad<HOW>(inputs_cursor(ts_inputs_at(&run, steps - (TS_DELTA_TAPS - 1) + i), channel, end));
    }
#pragma unroll
    for (int i = 0; i < TS_DELTA_TAPS - 1; i++) {
        store_quads<HOW>(cursor_at(ts_window_of(&run, state), i, channel, end), inputs[i]);
    }
}

// The grid's y shares out the channels.
template <reach HOW> __device__ void advance_windows(const ts_delta_run &run) {
    for (int channel = (blockIdx.y * THREADS + threadIdx.x) * QUAD;
         run.steps > 0 && channel < ts_delta_channels(run.shape); channel += gridDim.y * THREADS * QUAD) {
        if (run.saved != nullptr) {
            write_window<HOW>(run, run.saved_steps, channel, run.saved);
        }
        write_window<HOW>(run, run.steps, channel, run.own);
    }
}

// The grid's x is the span.
template <reach HOW>
__global__ void replayed_windows_kernel(const __grid_constant__ ts_replay_paths_params params, const pdl_state pdl) {
    pdl.wait();
    advance_windows<HOW>(run_of(params, blockIdx.x));
}

// By all the blocks of a row, if it is a node that a replay may need.
template <reach HOW> __device__ void keep_inputs(const ts_delta_params &params, const ts_span &span, int row) {
    const ts_delta_step &step = params.step;
    const size_t kept = ts_kept_row(&step, &span, params.layer, row - span.first_row);
    const int thread = blockIdx.y * THREADS + threadIdx.x, end = ts_delta_channels(step.shape);
    for (int channel = thread * QUAD; channel < end; channel += gridDim.y * THREADS * QUAD) {
        const quad inputs[] = {load_quad<HOW>(cursor_at(params.heads, row, channel, end))};
        store_quads<HOW>(cursor_at(step.kept_heads, kept, channel, end), inputs);
    }
    if (thread < 2 * step.shape.value_heads) {
        store(step.kept_rates, kept, thread, load(params.rates, row, thread));
    }
}

// The grid's x is a row, in which a warp takes a head, in place. After the rows come the spans, for their windows.
template <reach HOW>
__global__ void __launch_bounds__(THREADS)
    gated_norm_kernel(const __grid_constant__ ts_delta_params params, const pdl_state pdl) {
    pdl.start();
    const ts_batch &batch = params.step.batch;
    const int row = blockIdx.x;
    if (row >= batch.row_count) {
        const ts_delta_run run = run_of(params, row - batch.row_count);
        pdl.wait();
        advance_windows<HOW>(run);
        return;
    }
    const ts_delta_shape shape = params.step.shape;
    const int span = batch.rows[row].span;
    const int head = blockIdx.y * WARPS + threadIdx.x / WARP, column = threadIdx.x % WARP * QUAD;
    const int first = head * shape.value_width, gates = ts_delta_channels(shape) + first;
    const int width = span >= 0 && head < shape.value_heads ? shape.value_width : 0;
    const ts_view norm = f32_rows(params.step.weights[params.layer].norm, 0);
    const quad weights[] = {load_quad<AS_F32<HOW>>(cursor_at(norm, 0, column, width))};
    const bool is_kept = span >= 0 && batch.spans[span].is_tree && row > batch.spans[span].first_row;
    const cursor own = cursor_at(params.out, row, first + column, first + width);
    pdl.wait();
    quad values[] = {load_quad<HOW>(own)};
    const quad gate = load_quad<HOW>(cursor_at(params.heads, row, gates + column, gates + width));
    if (is_kept) {
        keep_inputs<HOW>(params, batch.spans[span], row);
    }
    const float squares = reduce_lanes(sum_of_squares(values), add{});
    normalize(values, ts_inverse_rms(squares, shape.value_width, params.epsilon), weights);
#pragma unroll
    for (int i = 0; i < QUAD; i++) {
        values[0].at[i] *= fast_silu(gate.at[i]);
    }
    store_quads<HOW>(own, values);
}

// Every reach rounds alike, so a step and its replay need not have the same.
template <typename... Views> reach reach_for(const ts_delta_step &step, Views... others) {
    return reach_of(step.shape.key_width | step.shape.value_width, step.kept_heads, others...);
}

} // namespace

void delta(ts_device *device, const ts_delta_params *params) {
    const ts_delta_step &step = params->step;
    const reach how = reach_for(step, params->heads, params->out);
    run_recurrence(device, *params, how);
    const dim3 grid(step.batch.row_count + step.batch.span_count, ts_ceil_div(step.shape.value_heads, WARPS));
    with_reach(how, [&](auto known) {
        launch<gated_norm_kernel<known.value>>(device, grid, THREADS, *params, {pdl_trigger::at_start});
    });
}

void replay_paths(ts_device *device, const ts_replay_paths_params *params) {
    const ts_delta_step &step = params->step;
    const reach how = reach_for(step);
    run_recurrence(device, *params, how);
    const dim3 grid(step.batch.span_count, ts_ceil_div(ts_delta_channels(step.shape), THREADS * QUAD), step.layers);
    with_reach(how, [&](auto known) {
        launch<replayed_windows_kernel<known.value>>(device, grid, THREADS, *params, {pdl_trigger::at_start});
    });
}

} // namespace ts_cuda
