// A row of logits cut into tiles, for the logits processors. The grid's x is the row and its y the tile.
#pragma once

#include "kernels/cuda/core/cuda.cuh"
#include "kernels/cuda/core/elements.cuh"

namespace ts_cuda {

constexpr int TILE_THREADS = 512;
constexpr int THREAD_TOKENS = 8;
constexpr int TILE_TOKENS = TILE_THREADS * THREAD_TOKENS;

__host__ __device__ inline int tiles_in(int vocabulary) {
    return ts_ceil_div(vocabulary, TILE_TOKENS);
}

// Where in its tile the thread's i-th token is.
__device__ inline int place_in_tile(int i) {
    return i * TILE_THREADS + int(threadIdx.x);
}

// It may lie beyond the vocabulary.
__device__ inline int tile_token(int i) {
    return int(blockIdx.y) * TILE_TOKENS + place_in_tile(i);
}

// The thread's own logits, all loaded at once; -inf beyond the vocabulary.
struct tile_logits {
    float at[THREAD_TOKENS];

    __device__ tile_logits(const float *row, int vocabulary) {
#pragma unroll
        for (int i = 0; i < THREAD_TOKENS; i++) {
            at[i] = tile_token(i) < vocabulary ? row[tile_token(i)] : -INFINITY;
        }
    }
};

} // namespace ts_cuda
