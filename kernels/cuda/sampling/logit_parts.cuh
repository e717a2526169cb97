// A row of logits cut into parts, by its vocabulary alone. A warp reads a part once, and a block merges the row's
// parts.
#pragma once

#include "kernels/cuda/core/cuda.cuh"
#include "kernels/cuda/core/vec4.cuh"
#include "kernels/math/ranking.h"

namespace ts_cuda {

constexpr int CHUNK_TOKENS = QUAD_STEP; // what a warp loads at once
constexpr int PART_CHUNKS = 4;
constexpr int PART_TOKENS = PART_CHUNKS * CHUNK_TOKENS;
constexpr int PART_THREADS = 256; // in a block whose warps read parts
constexpr int BLOCK_PARTS = PART_THREADS / WARP;

struct softmax_terms {
    float highest;
    float total; // of exp(logit - highest); 0 in a part that is all -inf, and NaN if any logit is
};

struct logit_part {
    quad logits[PART_CHUNKS];     // the lane's own; NaN beyond the vocabulary
    uint32_t levels[PART_CHUNKS]; // of each chunk's highest logit
    float shift;                  // the highest logit, or 0 if that is -inf
    softmax_terms terms;
};

// The first token of the lane's quad in one of a part's chunks.
__device__ inline int quad_token(int part, int chunk) {
    return part * PART_TOKENS + chunk * CHUNK_TOKENS + threadIdx.x % WARP * QUAD;
}

// The whole warp calls this.
template <reach HOW> __device__ logit_part read_part(const float *logits, int vocabulary, int part) {
    logit_part read;
    load_quads<HOW>(read.logits, cursor_at(f32_rows(logits, 0), 0, quad_token(part, 0), vocabulary));
    uint32_t top = 0;
#pragma unroll
    for (int chunk = 0; chunk < PART_CHUNKS; chunk++) {
        float highest = NAN;
#pragma unroll
        for (int i = 0; i < QUAD; i++) {
            float &logit = read.logits[chunk].at[i];
            logit = quad_token(part, chunk) + i < vocabulary ? logit : NAN;
            highest = fmaxf(highest, logit);
        }
        read.levels[chunk] = __reduce_max_sync(ALL_LANES, ts_score_level(highest));
        top = top > read.levels[chunk] ? top : read.levels[chunk];
    }
    read.terms.highest = ts_level_score(top);
    read.shift = read.terms.highest == -INFINITY ? 0.0F : read.terms.highest;
    float total = 0.0F;
#pragma unroll
    for (int chunk = 0; chunk < PART_CHUNKS; chunk++) {
#pragma unroll
        for (int i = 0; i < QUAD; i++) {
            const float term = expf(read.logits[chunk].at[i] - read.shift);
            total += quad_token(part, chunk) + i < vocabulary ? term : 0.0F;
        }
    }
    read.terms.total = reduce_lanes(total, add{});
    return read;
}

// The whole block calls this. A Part has a `highest` and a `total`.
template <typename Part> __device__ softmax_terms merge_terms(const Part *parts, int count) {
    float highest = -INFINITY;
    for (int part = threadIdx.x; part < count; part += blockDim.x) {
        highest = fmaxf(highest, parts[part].highest);
    }
    highest = reduce_block(highest, higher{}, -INFINITY);
    float total = 0.0F;
    for (int part = threadIdx.x; part < count; part += blockDim.x) {
        total += parts[part].total * expf(parts[part].highest - highest);
    }
    return {highest, reduce_block(total, add{}, 0.0F)};
}

inline bool has_whole_quads(const float *logits, int vocabulary) {
    return has_aligned_quads(f32_rows(logits, vocabulary));
}

// Calls run(first_row, rows) for as many rows at a time as the workspace has room for.
template <typename Run> void in_workspace_batches(int rows, size_t row_bytes, Run run) {
    const int most = ts_max(int(WORKSPACE_BYTES / row_bytes), 1);
    for (int first = 0; first < rows; first += most) {
        run(first, ts_min(most, rows - first));
    }
}

} // namespace ts_cuda
