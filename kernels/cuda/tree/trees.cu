// Tree verification: the walk that accepts a path through each tree, and the compaction of that path's rows in the
// cache.
#include "kernels/cuda/core/cuda.cuh"
#include "kernels/math/formulas.h"
#include "kernels/math/visibility.h"

namespace ts_cuda {
namespace {

constexpr int ACCEPT_THREADS = 128;

// Puts the nodes of a tree's accepted path in `path` and gives their number. Every node is first compared with its
// parent's choice, all at once, so that the walk itself stays in shared memory.
__device__ int walk_tree(const ts_accept_params &params, const ts_span &span, int *path) {
    __shared__ int chosen_child[TS_MAX_TREE_NODES];
    __shared__ int length;
    for (int node = threadIdx.x; node < span.rows; node += ACCEPT_THREADS) {
        chosen_child[node] = span.rows;
    }
    __syncthreads();
    for (int node = 1 + threadIdx.x; node < span.rows; node += ACCEPT_THREADS) {
        const int parent = params.batch.parents[span.first_row + node];
        const int token = params.batch.tokens[span.first_row + node];
        if (parent >= 0 && parent < node && token == ts_accepted_step(&params, &span, parent).next.token) {
            atomicMin(&chosen_child[parent], node);
        }
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        int steps = 0;
        for (int node = 0; node < span.rows; node = chosen_child[node]) {
            path[steps++] = node;
        }
        length = steps;
    }
    __syncthreads();
    return length;
}

// One block for each span.
__global__ void accept_kernel(const __grid_constant__ ts_accept_params params, const pdl_state pdl) {
    __shared__ int path[TS_MAX_TREE_NODES];
    const ts_span span = params.batch.spans[blockIdx.x];
    pdl.wait();
    const int length = span.is_tree ? walk_tree(params, span, path) : span.rows;
    for (int step = threadIdx.x; step < length; step += ACCEPT_THREADS) {
        const int node = span.is_tree ? path[step] : step;
        params.paths.steps[span.first_row + step] = ts_accepted_step(&params, &span, node);
        ts_record_token(&params, &span, step, node);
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

// A block for each span and layer. A thread reads its columns of a few steps, writes them, and goes on to the next few:
// step i comes from node i or later, so going up never overwrites a row that is still to be read.
template <typename Word> __global__ void compact_kernel(const ts_compact_params params, const pdl_state pdl) {
    constexpr int STEPS_AT_ONCE = 8;
    const ts_span span = params.batch.spans[blockIdx.x];
    const size_t layer_start = size_t(blockIdx.y) * params.slots;
    pdl.wait();
    const int length = span.is_tree ? params.paths.lengths[blockIdx.x] : 0;
    for (int first = 1; first < length; first += STEPS_AT_ONCE) {
        int from[STEPS_AT_ONCE];
        int to[STEPS_AT_ONCE];
#pragma unroll
        for (int i = 0; i < STEPS_AT_ONCE; i++) {
            const int step = first + i < length ? first + i : 0; // the root stays where it is
            from[i] = ts_slot(params.batch.pages, &span, span.prefix + params.paths.steps[span.first_row + step].node);
            to[i] = ts_slot(params.batch.pages, &span, span.prefix + step);
        }
        for (int word = threadIdx.x; word < words_in<Word>(params.cache.stride, params.cache.dtype);
             word += COPY_THREADS) {
            Word words[STEPS_AT_ONCE] = {};
#pragma unroll
            for (int i = 0; i < STEPS_AT_ONCE; i++) {
                if (from[i] != to[i]) {
                    words[i] = row_words<Word>(params.cache, layer_start + from[i])[word];
                }
            }
#pragma unroll
            for (int i = 0; i < STEPS_AT_ONCE; i++) {
                if (from[i] != to[i]) {
                    row_words<Word>(params.cache, layer_start + to[i])[word] = words[i];
                }
            }
        }
    }
}

// The grid's x is the span; y strides over its steps and z over a row's words.
template <typename Word> __global__ void gather_paths_kernel(const ts_gather_paths_params params, const pdl_state pdl) {
    pdl.wait();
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

void accept(ts_device *device, const ts_accept_params *params) {
    launch<accept_kernel>(device, params->batch.span_count, ACCEPT_THREADS, *params);
}

void compact(ts_device *device, const ts_compact_params *params) {
    dim3 grid(params->batch.span_count, params->layers);
    ts_compact_params job = *params;
    if (job.cache.dtype == TS_F8_E4M3) { // The kernel knows no element of one byte.
        job.cache = {job.cache.data, TS_BF16, job.cache.stride / 2};
    }
    if (has_aligned_rows(job.cache)) {
        launch<compact_kernel<uint4>>(device, grid, COPY_THREADS, job);
    } else {
        launch<compact_kernel<uint16_t>>(device, grid, COPY_THREADS, job);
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
