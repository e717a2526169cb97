/* One total order on (score, id) pairs, as integers: the higher score first, then the lower id, and NaN last. */
#ifndef TS_KERNELS_MATH_RANKING_H
#define TS_KERNELS_MATH_RANKING_H

#include "kernels/base/float_bits.h"

#include <math.h>
#include <stdint.h>

/* A score as an integer in the same order, which is never 0. */
TS_INLINE uint32_t ts_score_level(float score) {
    float unsigned_zero = score + 0.0F; /* makes -0 tie with 0 */
    uint32_t bits = ts_float_bits(unsigned_zero);
    bits = (bits & 0x80000000U) != 0 ? ~bits : bits | 0x80000000U;
    return isnan(score) ? 1U : bits;
}

TS_INLINE float ts_level_score(uint32_t level) {
    return ts_bits_float((level & 0x80000000U) != 0 ? level & 0x7fffffffU : ~level);
}

TS_INLINE uint64_t ts_level_key(uint32_t level, int32_t id) {
    return (uint64_t)level << 32 | (uint32_t) ~(uint32_t)id;
}

/* A greater key ranks higher. No pair gives a key under 2^32, so those stand for "none". */
TS_INLINE uint64_t ts_rank_key(float score, int32_t id) {
    return ts_level_key(ts_score_level(score), id);
}

TS_INLINE int32_t ts_ranked_id(uint64_t key) {
    return (int32_t) ~(uint32_t)key;
}

TS_INLINE uint64_t ts_higher_key(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

/* A group's score in grouped routing: the sum of its two highest. */
TS_INLINE float ts_sum_of_best_two(const float *scores, int count) {
    float best = -INFINITY;
    float second = -INFINITY;
    for (int i = 0; i < count; i++) {
        second = fmaxf(second, fminf(best, scores[i]));
        best = fmaxf(best, scores[i]);
    }
    return best + second;
}

#endif
