// Building trees, accepting a path through each, and keeping that path's rows.
#include "kernels/cuda/cuda.cuh"
#include "kernels/cuda/elements.cuh"
#include "kernels/formulas.h"
#include "kernels/frontier.h"
#include "kernels/visibility.h"

namespace ts_cuda {
namespace {

// One warp for each tree: all its lanes search the frontier, and the first takes the winner.
__global__ void build_tree_kernel(const __grid_constant__ ts_build_tree_params params) {
    __shared__ ts_tree_builder builder;
    const int tree = blockIdx.x;
    const int lane = threadIdx.x;
    const ts_span span = params.spans[tree];
    if (span.rows <= 0) {
        return;
    }
    if (lane == 0) {
        ts_frontier_start(&builder, &params, tree);
    }
    __syncwarp();
    const auto earlier = [&](int a, int b) { return a != b && ts_frontier_precedes(&builder, b, a) ? b : a; };
    while (builder.node_count < ts_min(span.rows, TS_MAX_TREE_NODES) && builder.waiting_count > 0) {
        int best = lane < builder.waiting_count ? lane : 0;
        for (int entry = lane + WARP; entry < builder.waiting_count; entry += WARP) {
            best = earlier(best, entry);
        }
        best = reduce_lanes(best, earlier, ts_next_power_of_two(ts_min(builder.waiting_count, WARP)));
        __syncwarp();
        if (lane == 0) {
            ts_frontier_take(&builder, &params, tree, span.first_row, best);
        }
        __syncwarp();
    }
    if (lane == 0) {
        ts_frontier_finish(&builder, &params.spans[tree]);
    }
}

// The child of a step's node that holds its chosen token, or -1. One warp looks at 32 nodes at a time.
__device__ int matching_child(const ts_batch &batch, const ts_span &span, ts_accepted step) {
    for (int first = step.node + 1; first < span.rows; first += WARP) {
        const int row = span.first_row + ts_min(first + threadIdx.x, span.rows - 1);
        const int parent = __ldg(batch.parents + row);
        const int token = __ldg(batch.tokens + row);
        const unsigned matches = __ballot_sync(ALL_LANES, parent == step.node && token == step.next.token);
        if (matches != 0) {
            return first + __ffs(matches) - 1;
        }
    }
    return -1;
}

// One warp for each span.
__global__ void accept_kernel(const __grid_constant__ ts_accept_params params) {
    const ts_span span = params.batch.spans[blockIdx.x];
    ts_accepted *path = params.paths.steps + span.first_row;
    int length = 0;
    if (span.is_tree && span.rows > 0) {
        for (int node = 0; node >= 0; length++) {
            const ts_accepted step = ts_accepted_step(&params, &span, node);
            if (threadIdx.x == 0) {
                path[length] = step;
            }
            node = matching_child(params.batch, span, step);
        }
    } else {
        length = span.rows;
        for (int node = threadIdx.x; node < length; node += WARP) {
            path[node] = ts_accepted_step(&params, &span, node);
        }
    }
    if (threadIdx.x == 0) {
        params.paths.lengths[blockIdx.x] = length;
    }
}

constexpr int COPY_THREADS = 128;

// Rows are moved as Words: 16 bytes where they are aligned, else 2, which divides every element type.
template <typename Word> __device__ Word *row_words(ts_view view, size_t row) {
    size_t element = view.dtype == TS_F32 ? 4 : 2;
    return reinterpret_cast<Word *>(static_cast<char *>(view.data) + row * view.stride * element);
}

template <typename Word> __device__ int words_in(int width, ts_dtype dtype) {
    return width * (dtype == TS_F32 ? 4 : 2) / sizeof(Word);
}

// A block for each span and layer. A thread moves its columns of each step in turn: step i comes from node i or later,
// so going up never overwrites a row that is still to be read, which moving the steps in parallel could.
template <typename Word> __global__ void compact_kernel(const ts_compact_params params) {
    const ts_span span = params.batch.spans[blockIdx.x];
    const int length = span.is_tree ? params.paths.lengths[blockIdx.x] : 0;
    const size_t layer_start = size_t(blockIdx.y) * params.slots;
    for (int step = 1; step < length; step++) {
        const int node = params.paths.steps[span.first_row + step].node;
        if (node == step) {
            continue;
        }
        Word *to = row_words<Word>(params.cache, layer_start + ts_slot(params.batch.pages, &span, span.prefix + step));
        Word *from =
            row_words<Word>(params.cache, layer_start + ts_slot(params.batch.pages, &span, span.prefix + node));
        for (int word = threadIdx.x; word < words_in<Word>(params.cache.stride, params.cache.dtype);
             word += COPY_THREADS) {
            to[word] = from[word];
        }
    }
}

// The grid's x is the span; y strides over its steps and z over a row's words.
template <typename Word> __global__ void gather_paths_kernel(const ts_gather_paths_params params) {
    const int first_row = params.batch.spans[blockIdx.x].first_row;
    const int length = params.paths.lengths[blockIdx.x];
    for (int step = blockIdx.y; step < length; step += gridDim.y) {
        Word *to = row_words<Word>(params.out, first_row + step);
        const Word *from = row_words<Word>(params.in, first_row + params.paths.steps[first_row + step].node);
        for (int word = blockIdx.z * COPY_THREADS + threadIdx.x; word < words_in<Word>(params.width, params.in.dtype);
             word += gridDim.z * COPY_THREADS) {
            to[word] = from[word];
        }
    }
}

} // namespace

void build_tree(ts_device *device, const ts_build_tree_params *params) {
    launch<build_tree_kernel>(device, params->trees, WARP, *params);
}

void accept(ts_device *device, const ts_accept_params *params) {
    launch<accept_kernel>(device, params->batch.span_count, WARP, *params);
}

void compact(ts_device *device, const ts_compact_params *params) {
    dim3 grid(params->batch.span_count, params->layers);
    if (has_aligned_rows(params->cache)) {
        launch<compact_kernel<uint4>>(device, grid, COPY_THREADS, *params);
    } else {
        launch<compact_kernel<uint16_t>>(device, grid, COPY_THREADS, *params);
    }
}

void gather_paths(ts_device *device, const ts_gather_paths_params *params) {
    constexpr int STEPS_AT_ONCE = 8;
    constexpr int BLOCK_BYTES = 4 * COPY_THREADS * sizeof(uint4);
    const int row_bytes = params->width * int(ts_dtype_size(params->in.dtype));
    dim3 grid(params->batch.span_count, STEPS_AT_ONCE, ts_max(1, ts_ceil_div(row_bytes, BLOCK_BYTES)));
    if (has_aligned_rows(params->in) && has_aligned_rows(params->out) && row_bytes % sizeof(uint4) == 0) {
        launch<gather_paths_kernel<uint4>>(device, grid, COPY_THREADS, *params);
    } else {
        launch<gather_paths_kernel<uint16_t>>(device, grid, COPY_THREADS, *params);
    }
}

} // namespace ts_cuda
