// Gated DeltaNet. The columns of a head's matrix are independent, so a block keeps some of them in registers through
// all of a sequence's tokens. It prepares a chunk of tokens side by side, a warp each, and then takes them in turn.
// In memory a matrix is [value, key].
#include "kernels/cuda/core/cuda.cuh"
#include "kernels/cuda/core/elements.cuh"
#include "kernels/math/recurrence.h"

#include <type_traits>

namespace ts_cuda {
namespace {

constexpr int COLUMNS = WARP;     // of a block
constexpr int COLUMN_THREADS = 4; // which take turns at the column's quads of keys
constexpr int THREADS = COLUMNS * COLUMN_THREADS;
constexpr int WARPS = THREADS / WARP;
constexpr int KEY_QUADS = TS_MAX_DELTA_WIDTH / 4;
constexpr int THREAD_QUADS = KEY_QUADS / COLUMN_THREADS;
constexpr int LANE_KEYS = TS_MAX_DELTA_WIDTH / WARP;
constexpr int CHUNK_TOKENS = 16;

// Beyond the head's widths it holds zeros.
struct prepared_token {
    float4 query[KEY_QUADS], key[KEY_QUADS];
    float value[COLUMNS];
    ts_delta_rates rates;
    int place;
    bool starts_branch;
};

__device__ ts_delta_run run_of_block(const ts_delta_params &params) {
    return ts_forward_run(&params, blockIdx.y);
}

__device__ ts_delta_run run_of_block(const ts_replay_paths_params &params) {
    return ts_replay_run(&params, blockIdx.y, blockIdx.z);
}

// The tokens that a block takes: the run's steps, and then the path from the root to each leaf of its tree.
struct itinerary {
    const ts_batch &batch;
    const ts_delta_run &run;
    int *lengths; // in shared memory, by node: a leaf's depth, and otherwise 0
    int leaf = 0, before_leaf = run.steps;

    // By the whole block, before the rest. Returns how many tokens there are.
    __device__ int plan() const {
        if (run.nodes <= 1) {
            return run.steps;
        }
        const ts_row *rows = batch.rows + run.first_row;
        for (int node = threadIdx.x; node < run.nodes; node += THREADS) {
            lengths[node] = rows[node].position - rows[0].position;
        }
        __syncthreads();
        for (int node = 1 + threadIdx.x; node < run.nodes; node += THREADS) {
            atomicExch(&lengths[run.parents[node]], 0);
        }
        __syncthreads();
        int total = 0;
        for (int node = threadIdx.x; node < run.nodes; node += THREADS) {
            total += lengths[node];
        }
        return run.steps + reduce_block(total, add{}, 0);
    }

    // The place of a token, and its depth if it is on a branch. Each thread must ask in rising order.
    __device__ int2 find(int index) {
        if (index < run.steps) {
            return {index, 0};
        }
        for (; index - before_leaf >= lengths[leaf]; leaf++) {
            before_leaf += lengths[leaf];
        }
        const int depth = index - before_leaf + 1;
        return {ts_ancestor_at_depth(batch.mask + (run.first_row + leaf) * TS_MASK_WORDS, depth), depth};
    }
};

// A lane's channels of a query, a key or the block's values: COUNT of them, a warp apart.
template <int COUNT> struct lane_channels {
    int first, count; // of the head's part, `count` lie from channel `first` on
    float kernels[COUNT][TS_DELTA_TAPS];

    __device__ lane_channels(ts_head_part part, int skipped) {
        const int own = skipped + threadIdx.x % WARP;
        first = part.channel + own;
        count = part.width - own;
#pragma unroll
        for (int i = 0; i < COUNT * TS_DELTA_TAPS; i++) {
            const int ahead = i / TS_DELTA_TAPS * WARP, tap = i % TS_DELTA_TAPS;
            kernels[i / TS_DELTA_TAPS][tap] = ahead < count ? part.kernels[(own + ahead) * TS_DELTA_TAPS + tap] : 0.0F;
        }
    }

    // A channel that the head lacks reads channel 0, so that no load waits for a branch.
    __device__ float convolve(const ts_window &window, int i) const {
        const float value = ts_convolved(&window, i * WARP < count ? first + i * WARP : 0, kernels[i]);
        return i * WARP < count ? value : 0.0F;
    }

    __device__ void write_normed(const ts_window &window, int width, bool is_query, float4 *out) const {
        float values[COUNT];
        float squares = 0.0F;
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            values[i] = convolve(window, i);
            squares = fmaf(values[i], values[i], squares);
        }
        const float scale = ts_delta_scale(reduce_lanes(squares, add{}), width, is_query);
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            reinterpret_cast<float *>(out)[i * WARP + threadIdx.x % WARP] = values[i] * scale;
        }
    }
};

// A thread's share of one column of the matrix.
struct column_share {
    size_t offset; // of the column, within a state
    int quads;     // that it has in memory; 0 if the head has no such column
    float4 held[THREAD_QUADS];

    __device__ static int quad_at(int i) {
        return i * COLUMN_THREADS + threadIdx.x % COLUMN_THREADS;
    }

    __device__ void read(const float *state) {
#pragma unroll
        for (int i = 0; i < THREAD_QUADS; i++) {
            held[i] = state != nullptr && quad_at(i) < quads
                          ? reinterpret_cast<const float4 *>(state + offset)[quad_at(i)]
                          : float4{};
        }
    }

    __device__ void write(float *state) const {
#pragma unroll
        for (int i = 0; i < THREAD_QUADS; i++) {
            if (quad_at(i) < quads) {
                reinterpret_cast<float4 *>(state + offset)[quad_at(i)] = held[i];
            }
        }
    }

    // All the column's threads get the result.
    __device__ float dot(const float4 *by) const {
        float4 sums = {};
#pragma unroll
        for (int i = 0; i < THREAD_QUADS; i++) {
            const float4 own = held[i], other = by[quad_at(i)];
            sums = {fmaf(own.x, other.x, sums.x), fmaf(own.y, other.y, sums.y), fmaf(own.z, other.z, sums.z),
                    fmaf(own.w, other.w, sums.w)};
        }
        return reduce_lanes((sums.x + sums.y) + (sums.z + sums.w), add{}, COLUMN_THREADS);
    }

    __device__ void take(const prepared_token &token) {
        const float decay = token.rates.decay;
        const float change = ts_correction(token.rates, token.value[threadIdx.x / COLUMN_THREADS], dot(token.key));
#pragma unroll
        for (int i = 0; i < THREAD_QUADS; i++) {
            const float4 own = held[i], key = token.key[quad_at(i)];
            held[i] = {fmaf(key.x, change, decay * own.x), fmaf(key.y, change, decay * own.y),
                       fmaf(key.z, change, decay * own.z), fmaf(key.w, change, decay * own.w)};
        }
    }
};

// The grid's x is a value head and some of its columns, y is the span, and in a replay z is the layer.
template <typename Params>
__global__ void __launch_bounds__(THREADS)
    recurrence_kernel(const __grid_constant__ Params params, const pdl_state pdl) {
    constexpr bool HAS_OUTPUT = std::is_same_v<Params, ts_delta_params>;
    __shared__ prepared_token tokens[CHUNK_TOKENS];
    __shared__ int lengths[TS_MAX_TREE_NODES];
    pdl.wait();
    const ts_delta_run run = run_of_block(params);
    if (run.steps <= 0) {
        return;
    }
    const ts_delta_shape shape = params.step.shape;
    const int head = blockIdx.x % shape.value_heads;
    const int first_column = blockIdx.x / shape.value_heads * COLUMNS;
    const int column = first_column + threadIdx.x / COLUMN_THREADS;
    const int quads = ts_ceil_div(shape.key_width, 4);
    column_share share = {size_t(head * shape.value_width + column) * quads * 4,
                          column < shape.value_width ? quads : 0};
    share.read(run.start);
    const lane_channels<LANE_KEYS> queries(ts_part_of_head(&run, head, 0), 0), keys(ts_part_of_head(&run, head, 1), 0);
    const lane_channels<1> values(ts_part_of_head(&run, head, 2), first_column);
    itinerary route = {params.step.batch, run, lengths};
    const int total = route.plan();

    for (int first = 0; first < total; first += CHUNK_TOKENS) {
        const int count = ts_min(CHUNK_TOKENS, total - first);
        for (int i = threadIdx.x / WARP; i < count; i += WARPS) {
            const int2 found = route.find(first + i);
            const ts_window window = ts_window_at(&run, found.x);
            const ts_delta_rates rates = ts_rates_at(&run, found.x, head);
            tokens[i].value[threadIdx.x % WARP] = values.convolve(window, 0);
            keys.write_normed(window, shape.key_width, false, tokens[i].key);
            if constexpr (HAS_OUTPUT) {
                queries.write_normed(window, shape.key_width, true, tokens[i].query);
            }
            if (threadIdx.x % WARP == 0) {
                tokens[i].rates = rates;
                tokens[i].place = found.x;
                tokens[i].starts_branch = found.y == 1;
            }
        }
        __syncthreads();
        for (int i = 0; i < count; i++) {
            if (tokens[i].starts_branch) {
                share.read(run.own); // which this thread wrote after the root
            }
            share.take(tokens[i]);
            if (first + i + 1 == run.steps) {
                share.write(run.own);
            }
            if constexpr (HAS_OUTPUT) {
                if (run.saved != nullptr && first + i + 1 == run.saved_steps) {
                    share.write(run.saved);
                }
                const float output = share.dot(tokens[i].query);
                if (threadIdx.x % COLUMN_THREADS == 0 && column < shape.value_width) {
                    store(params.out, run.first_row + tokens[i].place, head * shape.value_width + column, output);
                }
            }
        }
        __syncthreads();
    }
}

// A thread for each channel. The grid's y and z are as above.
template <typename Params> __global__ void window_kernel(const __grid_constant__ Params params, const pdl_state pdl) {
    pdl.wait();
    const ts_delta_run run = run_of_block(params);
    const int channel = blockIdx.x * THREADS + threadIdx.x;
    if (run.steps > 0 && channel < ts_delta_channels(run.shape)) {
        ts_advance_windows(&run, channel);
    }
}

// By all the blocks of a row, if it is a node that a replay may need.
__device__ void keep_inputs(const ts_delta_params &params, const ts_span &span, int row) {
    const ts_delta_step &step = params.step;
    const size_t kept = ts_kept_row(&step, &span, params.layer, row - span.first_row);
    const int thread = blockIdx.y * THREADS + threadIdx.x;
    for (int channel = thread; channel < ts_delta_channels(step.shape); channel += gridDim.y * THREADS) {
        store(step.kept_heads, kept, channel, load(params.heads, row, channel));
    }
    if (thread < 2 * step.shape.value_heads) {
        store(step.kept_rates, kept, thread, load(params.rates, row, thread));
    }
}

// The norm and gate of the output, in place. The grid's x is the row, and a warp takes a head.
__global__ void gated_norm_kernel(const __grid_constant__ ts_delta_params params, const pdl_state pdl) {
    pdl.wait();
    const int row = blockIdx.x;
    const int span = params.step.batch.rows[row].span;
    if (span < 0) {
        return;
    }
    const int width = params.step.shape.value_width;
    const int head = blockIdx.y * WARPS + threadIdx.x / WARP;
    const int end = head < params.step.shape.value_heads ? width : 0;
    float values[LANE_KEYS];
    float squares = 0.0F;
#pragma unroll
    for (int i = 0, column = threadIdx.x % WARP; i < LANE_KEYS; i++, column += WARP) {
        const float value = column < end ? load(params.out, row, head * width + column) : 0.0F;
        squares = fmaf(value, value, squares);
    }
    const float scale = ts_inverse_rms(reduce_lanes(squares, add{}), width, params.epsilon);
#pragma unroll
    for (int i = 0, column = threadIdx.x % WARP; i < LANE_KEYS; i++, column += WARP) {
        values[i] = column < end ? ts_gated_output(&params, row, head, column, scale) : 0.0F;
    }
#pragma unroll
    for (int i = 0, column = threadIdx.x % WARP; i < LANE_KEYS; i++, column += WARP) {
        if (column < end) {
            store(params.out, row, head * width + column, values[i]);
        }
    }
    if (const ts_span &own = params.step.batch.spans[span]; own.is_tree && row > own.first_row) {
        keep_inputs(params, own, row);
    }
}

// Every block of the recurrence reads the old windows, so a second kernel moves them on.
template <typename Params> void launch_runs(ts_device *device, const Params &params, int layers) {
    const ts_delta_shape shape = params.step.shape;
    const int spans = params.step.batch.span_count;
    const dim3 columns(shape.value_heads * ts_ceil_div(shape.value_width, COLUMNS), spans, layers);
    launch<recurrence_kernel<Params>>(device, columns, THREADS, params);
    const dim3 channels(ts_ceil_div(ts_delta_channels(shape), THREADS), spans, layers);
    launch<window_kernel<Params>>(device, channels, THREADS, params, {pdl_trigger::at_start});
}

} // namespace

void delta(ts_device *device, const ts_delta_params *params) {
    launch_runs(device, *params, 1);
    const dim3 grid(params->step.batch.row_count, ts_ceil_div(params->step.shape.value_heads, WARPS));
    launch<gated_norm_kernel>(device, grid, THREADS, *params, {pdl_trigger::at_start});
}

void replay_paths(ts_device *device, const ts_replay_paths_params *params) {
    launch_runs(device, *params, params->step.layers);
}

} // namespace ts_cuda
