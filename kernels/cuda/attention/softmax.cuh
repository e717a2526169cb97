// Online softmax for a thread's two queries, rows g and g + 8 of its warp's fragments. Scores are base-2 exponents.
#pragma once

#include "kernels/cuda/core/mma.cuh"
#include "kernels/math/visibility.h"

namespace ts_cuda {

// One instruction. Results under 2^-126 become 0, which a sum that holds 1 cannot tell.
__device__ inline float power_of_two(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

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
};

// Hides the scores of keys that query HALF does not see. `seen` counts from the tile's first key.
template <int HALF, int OCTETS> __device__ void hide_unseen(float4 (&scores)[OCTETS], ts_key_range seen) {
    if ((seen.first <= 0 && seen.end >= 8 * OCTETS) || seen.first == seen.end) {
        return; // a query that sees nothing in its whole task has no result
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
        constexpr float SLACK = 6.0F; // weights of up to 64 do no harm, and spare most tiles the decay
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
