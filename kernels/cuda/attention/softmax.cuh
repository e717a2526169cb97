// Online softmax for a thread's two queries, rows g and g + 8 of its warp's fragments. Scores are base-2 exponents.
#pragma once

#include "kernels/cuda/core/mma.cuh"
#include "kernels/math/visibility.h"

namespace ts_cuda {

// Of some keys: a score that is near their highest, and the sum of 2^(score - that).
struct __align__(8) softmax_state {
    float highest = -INFINITY;
    float total = 0.0F;

    // Takes `score` as the highest if it is more than `slack` above it. Returns the factor for all that has been
    // summed, which is 1 if there is nothing yet.
    __device__ float raise(float score, float slack) {
        const bool rises = score > highest + slack;
        const float decay = rises && highest != -INFINITY ? power_of_two(highest - score) : 1.0F;
        highest = rises ? score : highest;
        total *= decay;
        return decay;
    }

    // With no key yet, the weights must come out as 0, not NaN.
    __device__ float reference() const {
        return highest == -INFINITY ? 0.0F : highest;
    }

    // Takes in the state of later keys. Returns the factors for the sums so far (x) and for theirs (y).
    __device__ float2 absorb(softmax_state later) {
        const float decay = raise(later.highest, 0.0F);
        const float weight = power_of_two(later.highest - reference());
        total = fmaf(later.total, weight, total);
        return {decay, weight};
    }
};

// Weights of up to 2^SLACK do no harm, and spare most tiles the decay of their sums.
constexpr float SLACK = 24.0F;

// Folds a partial's pair of BF16 sums into the running ones. Every kernel that folds does it through this.
__device__ inline void fold_pair(float &even, float &odd, uint32_t pair, float2 factors) {
    even = fmaf(__uint_as_float(pair << 16), factors.y, even * factors.x);
    odd = fmaf(__uint_as_float(pair & 0xffff0000U), factors.y, odd * factors.x);
}

// Hides the scores of keys that query HALF does not see. `seen` counts from the tile's first key.
template <int HALF, int OCTETS> __device__ void hide_unseen(float4 (&scores)[OCTETS], ts_key_range seen) {
    if (seen.first <= 0 && seen.end >= 8 * OCTETS) {
        return;
    }
    const int first = seen.first - int(threadIdx.x % 4 * 2);
    const int end = seen.end - int(threadIdx.x % 4 * 2);
#pragma unroll
    for (int octet = 0; octet < OCTETS; octet++) {
        float &even = HALF == 0 ? scores[octet].x : scores[octet].z;
        float &odd = HALF == 0 ? scores[octet].y : scores[octet].w;
        even = 8 * octet >= first && 8 * octet < end ? even : -INFINITY;
        odd = 8 * octet + 1 >= first && 8 * octet + 1 < end ? odd : -INFINITY;
    }
}

struct running_softmax {
    softmax_state upper, lower; // their totals cover this thread's columns only

    // Turns a tile's products into weights, and returns each query's factor for what it has summed so far. A tile that
    // is wholly hidden from a query gives weights of 0 and a factor of 1, and so changes none of its bits.
    template <int OCTETS> __device__ float2 weigh(float4 (&scores)[OCTETS], float scale) {
        float2 highest = {-INFINITY, -INFINITY};
#pragma unroll
        for (int octet = 0; octet < OCTETS; octet++) {
            const float4 score = scores[octet];
            highest = {fmaxf(highest.x, fmaxf(score.x, score.y)), fmaxf(highest.y, fmaxf(score.z, score.w))};
        }
        const float2 decay = {upper.raise(reduce_lanes(highest.x, higher{}, 4) * scale, SLACK),
                              lower.raise(reduce_lanes(highest.y, higher{}, 4) * scale, SLACK)};
        const float2 offset = {-upper.reference(), -lower.reference()};
#pragma unroll
        for (int octet = 0; octet < OCTETS; octet++) {
            float4 &score = scores[octet];
            score = {power_of_two(fmaf(score.x, scale, offset.x)), power_of_two(fmaf(score.y, scale, offset.x)),
                     power_of_two(fmaf(score.z, scale, offset.y)), power_of_two(fmaf(score.w, scale, offset.y))};
            upper.total += score.x + score.y;
            lower.total += score.z + score.w;
        }
        return decay;
    }

    // Makes the totals cover all the columns.
    __device__ void finish() {
        upper.total = reduce_lanes(upper.total, add{}, 4);
        lower.total = reduce_lanes(lower.total, add{}, 4);
    }
};

// The weights of 16 keys, as an A fragment.
__device__ inline uint4 pack_weights(float4 first, float4 second) {
    return {pack_bf16(first.x, first.y), pack_bf16(first.z, first.w), pack_bf16(second.x, second.y),
            pack_bf16(second.z, second.w)};
}

// Multiplying by 1 changes nothing, so a warp whose factors are all 1 skips it.
template <int OCTETS> __device__ void decay_sums(float4 (&sums)[OCTETS], float2 decay) {
    if (__any_sync(ALL_LANES, decay.x != 1.0F || decay.y != 1.0F)) {
#pragma unroll
        for (int octet = 0; octet < OCTETS; octet++) {
            float4 &sum = sums[octet];
            sum = {sum.x * decay.x, sum.y * decay.x, sum.z * decay.y, sum.w * decay.y};
        }
    }
}

} // namespace ts_cuda
