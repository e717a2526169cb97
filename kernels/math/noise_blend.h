/* How a drafter weighs its own logits against the noise that the target will use.
 *
 * The target takes the greatest of logit + temperature * noise. The drafter's logits are the target's plus an error,
 * which grows with depth. The more that error matters, the less the noise does; so the noise counts in full at depth 1,
 * and falls towards half. The logits keep their scale, which makes the scores meet DDTree's as the temperature falls to
 * 0. docs/sampling.md has the measurements. */
#ifndef TS_KERNELS_MATH_NOISE_BLEND_H
#define TS_KERNELS_MATH_NOISE_BLEND_H

#include "kernels/math/logits_processors.h"

typedef struct ts_noise_blend {
    float gain;        /* of the noise */
    float lowest_kept; /* the drafter's own guess at the target's cutoff, or -inf */
    uint64_t noise_key;
    const int32_t *tokens; /* as in the parameters */
} ts_noise_blend;

TS_INLINE ts_noise_blend ts_noise_blend_for(const ts_blend_noise_params *params, const ts_logit_row *row, int output) {
    int position = row->position + params->lead;
    float depth = params->is_stepwise ? 1.0F : (float)ts_max(position - row->span.prefix, 1);
    ts_noise_blend blend = {row->span.temperature * (0.5F + 0.5F / depth), -INFINITY,
                            ts_noise_key(row->span.seed, position), params->tokens};
    if (params->cutoffs != NULL && ts_changes_choice(&row->processors) && params->cutoffs[output].floor > 0) {
        blend.lowest_kept =
            ts_level_score((uint32_t)(params->cutoffs[output].floor >> ts_id_bits(params->rows.vocabulary)));
    }
    return blend;
}

/* Noise cannot help a token that the target cuts off, so it fades below the guessed cutoff. The logit stays, since the
 * guess may be wrong. */
TS_INLINE float ts_blended_score(ts_noise_blend blend, float logit, int32_t column) {
    int32_t token = blend.tokens != NULL ? blend.tokens[column] : column;
    float shortfall = fmaxf(blend.lowest_kept - logit, 0.0F);
    return logit + blend.gain * ts_gumbel_noise(blend.noise_key, token) / (1.0F + 0.5F * shortfall);
}

#endif
