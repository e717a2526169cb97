// How tensor-core attention cuts a sequence's keys, and how the parts are put together again.
//
// Keys go in tiles, and tiles in segments, both by absolute position. A segment's softmax starts afresh, and a row's
// segments are folded in order. Whether each had a block of its own or one block took them all, the sums are the same.
#pragma once

#include "kernels/arithmetic.h"
#include "kernels/cuda/elements.cuh"

namespace ts_cuda {

constexpr int TILE_KEYS = 32;

// Short segments give a short context enough blocks. From SHORT_TILES on, each doubling of the position adds
// DOUBLING_SEGMENTS longer ones, so a context of 262,144 tokens has 128 in all.
constexpr int SHORT_TILES = 128;
constexpr int SHORT_SEGMENTS = 32;
constexpr int DOUBLING_SEGMENTS = 16;

TS_INLINE int segment_of_tile(int tile) {
    if (tile < SHORT_TILES) {
        return tile / (SHORT_TILES / SHORT_SEGMENTS);
    }
    int segment = SHORT_SEGMENTS;
    for (; tile >= 2 * SHORT_TILES; tile /= 2) {
        segment += DOUBLING_SEGMENTS;
    }
    return segment + (tile - SHORT_TILES) / (SHORT_TILES / DOUBLING_SEGMENTS);
}

TS_INLINE int segment_of_key(int position) {
    return segment_of_tile(position / TILE_KEYS);
}

TS_INLINE int first_tile_of_segment(int segment) {
    if (segment < SHORT_SEGMENTS) {
        return segment * (SHORT_TILES / SHORT_SEGMENTS);
    }
    int later = segment - SHORT_SEGMENTS;
    return (SHORT_TILES + later % DOUBLING_SEGMENTS * (SHORT_TILES / DOUBLING_SEGMENTS)) << (later / DOUBLING_SEGMENTS);
}

// One instruction. Results under 2^-126 become 0, which a sum that holds 1 cannot tell.
__device__ inline float power_of_two(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

// Of some keys: their highest score, and the sum of 2^(score - highest). Scores are in powers of two.
struct __align__(8) softmax_state {
    float highest, total;
};

// Adds a segment to what came before it.
struct fold {
    float before_weight, segment_weight;

    __device__ fold(softmax_state &before, softmax_state segment) {
        float highest = fmaxf(before.highest, segment.highest);
        before_weight = power_of_two(before.highest - highest);
        segment_weight = power_of_two(segment.highest - highest);
        before = {highest, (*this)(before.total, segment.total)};
    }

    __device__ float operator()(float before, float segment) const {
        return fmaf(before, before_weight, segment * segment_weight);
    }
};

// Scratch memory: `per_head` parts for each head of each row. With one, it is the fold so far of all the segments.
struct segment_parts {
    float *sums; // [parts, value_width], not yet divided by the total
    softmax_state *states;
    int per_head;
};

} // namespace ts_cuda
