/* Counter-based Gumbel noise. It has no state, so a token's noise is the same in any tree, batch or process. */
#ifndef TS_KERNELS_MATH_NOISE_H
#define TS_KERNELS_MATH_NOISE_H

#include "kernels/base/inline.h"

#include <math.h>
#include <stdint.h>

/* SplitMix64's output function. */
TS_INLINE uint64_t ts_mix64(uint64_t bits) {
    bits += 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
    return bits ^ (bits >> 31);
}

/* The key for choosing the token at `position`, counted from the prompt's first token. */
TS_INLINE uint64_t ts_noise_key(uint64_t seed, int32_t position) {
    return ts_mix64(ts_mix64(seed) ^ (uint64_t)position);
}

TS_INLINE float ts_gumbel_noise(uint64_t key, int32_t token) {
    /* Large noise comes from a uniform near 0, where floats are dense. That keeps the tail, which decides how often
     * the rarest tokens of a large vocabulary win. */
    float uniform = ((float)(ts_mix64(key ^ (uint64_t)token) >> 16) + 0.5F) * 0x1p-48F;
    return -logf(-log1pf(-fminf(uniform, 1.0F - 0x1p-24F)));
}

#endif
