// The last step of split-KV attention for one query: its partials are folded in order, and joined with its near keys.
#pragma once

#include "kernels/cuda/attention/attention.cuh"

namespace ts_cuda {

// The splits that a row's far keys lie in.
struct split_range {
    int first, end;
};

// One query's sums for PAIRS pairs of columns, which lie together in a pack.
template <typename Head, int PAIRS> struct combined_pairs {
    softmax_state state;
    float2 sums[PAIRS] = {};

    // `from` points to the pairs in split 0. An empty partial changes nothing.
    template <int BATCH>
    __device__ void fold_partials(const attention_pass &pass, int query, const void *from, split_range splits) {
        using words = std::conditional_t<PAIRS == 4, uint4, std::conditional_t<PAIRS == 2, uint2, uint32_t>>;
        const int split_words = pass.queries * (Head::VALUE / 2 / PAIRS);
        for (int split = splits.first; split < splits.end; split += BATCH) {
            softmax_state states[BATCH];
            words partials[BATCH] = {};
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                if (split + i < splits.end) {
                    states[i] = pass.states[(split + i) * pass.queries + query];
                    // A streaming load does not push partials that are still to be read out of L2.
                    partials[i] = __ldcs(static_cast<const words *>(from) + (split + i) * split_words);
                }
            }
#pragma unroll
            for (int i = 0; i < BATCH && (i % 4 > 0 || split + i < splits.end); i++) {
                const float2 factors = state.absorb(states[i]);
#pragma unroll
                for (int pair = 0; pair < PAIRS; pair++) {
                    fold_pair(sums[pair].x, sums[pair].y, reinterpret_cast<uint32_t *>(&partials[i])[pair], factors);
                }
            }
        }
    }

    // Adds the near keys' sums, and stores the pairs an octet apart. Where the far kernel may have folded instead, it
    // stored its result as BF16, so the far sums are rounded here too.
    __device__ void finish(softmax_state near, const float2 (&near_sums)[PAIRS], uint32_t *out) {
        const float2 factors = state.absorb(near);
        const float inverse = 1.0F / state.total;
        const auto join = [&](float near_sum, float far_sum) {
            return fmaf(near_sum, factors.y, rounded_to(Head::IS_LATENT ? TS_F32 : TS_BF16, far_sum) * factors.x) *
                   inverse;
        };
#pragma unroll
        for (int i = 0; i < PAIRS; i++) {
            out[4 * i] = pack_bf16(join(near_sums[i].x, sums[i].x), join(near_sums[i].y, sums[i].y));
        }
    }
};

} // namespace ts_cuda
