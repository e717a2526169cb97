/* The small formulas that both devices evaluate for one element or one row. */
#ifndef TS_KERNELS_FORMULAS_H
#define TS_KERNELS_FORMULAS_H

#include "kernels/noise.h"
#include "kernels/ops.h"
#include "kernels/ranking.h"

TS_INLINE float ts_sigmoid(float x) {
    return 1.0F / (1.0F + expf(-x));
}

TS_INLINE float ts_swiglu(float gate, float up) {
    return gate * ts_sigmoid(gate) * up;
}

TS_INLINE float ts_inverse_rms(float sum_of_squares, int width, float epsilon) {
    return 1.0F / sqrtf(sum_of_squares / (float)width + epsilon);
}

/* The row of the table that holds a token, or -1. */
TS_INLINE int ts_embedding_row(const ts_embed_params *params, int32_t token) {
    int row = token - params->first_token;
    return params->table_rows == 0 || (row >= 0 && row < params->table_rows) ? row : -1;
}

/* The two columns of a head that rotary pair `pair` turns. */
TS_INLINE void ts_rope_columns(const ts_rope *rope, int width, int pair, int *first, int *second) {
    *first = rope->interleaved ? 2 * pair : pair;
    *second = rope->interleaved ? 2 * pair + 1 : pair + width / 2;
}

TS_INLINE void ts_rope_turn(const ts_rope *rope, int position, int pair, float *first, float *second) {
    float angle = (float)position * rope->frequencies[pair];
    float cosine = cosf(angle) * rope->amplitude;
    float sine = sinf(angle) * rope->amplitude;
    float turned = *first * cosine - *second * sine;
    *second = *first * sine + *second * cosine;
    *first = turned;
}

/* A routed expert's weight, from its score and the sum of the row's picked scores. */
TS_INLINE float ts_routing_weight(const ts_route_params *params, float score, float total) {
    return (params->normalize ? score / (total + 1e-20F) : score) * params->scale;
}

/* What ts_op_choose maximises for one row of logits. */
typedef struct ts_chooser {
    float temperature;
    uint64_t noise_key;
} ts_chooser;

TS_INLINE ts_chooser ts_chooser_for(const ts_choose_params *params, int output) {
    ts_row row = params->batch.rows[params->output_rows[output]];
    ts_chooser chooser = {0.0F, 0};
    if (row.span >= 0) {
        chooser.temperature = params->batch.spans[row.span].temperature;
        chooser.noise_key = ts_noise_key(params->batch.spans[row.span].seed, row.position + 1);
    }
    return chooser;
}

/* Taking the row's highest logit away first keeps a tiny temperature from overflowing. */
TS_INLINE float ts_choice_score(ts_chooser chooser, float logit, float highest, int32_t token) {
    if (chooser.temperature > 0.0F) {
        return (logit - highest) / chooser.temperature + ts_gumbel_noise(chooser.noise_key, token);
    }
    return logit;
}

/* The choice that `count` votes make, which lie `step` apart. NaN in any slice's logits has reached its total. */
TS_INLINE ts_choice ts_count_votes(ts_chooser chooser, const ts_vote *votes, int count, size_t step) {
    float highest = -INFINITY;
    for (int i = 0; i < count; i++) {
        highest = fmaxf(highest, votes[i * step].highest);
    }
    float total = 0.0F;
    uint64_t best = 0;
    float logit = 0.0F;
    for (int i = 0; i < count; i++) {
        ts_vote vote = votes[i * step];
        uint64_t key = ts_rank_key(ts_choice_score(chooser, vote.logit, highest, vote.token), vote.token);
        total += vote.total * expf(vote.highest - highest);
        logit = key > best ? vote.logit : logit;
        best = ts_higher_key(best, key);
    }
    ts_choice choice = {isnan(total) ? -1 : ts_ranked_id(best), (logit - highest) - logf(total)};
    return choice;
}

/* Ends ts_op_choose for one row. */
TS_INLINE void ts_cast_vote(const ts_choose_params *params, int output, ts_chooser chooser, ts_vote vote) {
    if (params->votes != NULL) {
        params->votes[output] = vote;
    } else {
        params->choices[output] = ts_count_votes(chooser, &vote, 1, 0);
    }
}

/* What follows row `node` of a span: its choice, or token -1 if that row has no logits. */
TS_INLINE ts_accepted ts_accepted_step(const ts_accept_params *params, const ts_span *span, int node) {
    int output = node - (span->rows - span->outputs);
    ts_accepted step = {node, {-1, 0.0F}};
    if (output >= 0) {
        step.next = params->choices[span->first_output + output];
    }
    return step;
}

#endif
