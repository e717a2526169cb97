/* The small formulas that both devices evaluate for one element or one row. */
#ifndef TS_KERNELS_MATH_FORMULAS_H
#define TS_KERNELS_MATH_FORMULAS_H

#include "kernels/base/float_bits.h"
#include "kernels/math/noise.h"
#include "kernels/math/ranking.h"
#include "kernels/math/visibility.h"
#include "kernels/ops.h"

/* The view is TS_F32 or TS_BF16. */
TS_INLINE float ts_view_value(ts_view view, size_t row, int column) {
    size_t index = row * view.stride + column;
    return view.dtype == TS_F32 ? ((const float *)view.data)[index]
                                : ts_widen_bf16(((const uint16_t *)view.data)[index]);
}

TS_INLINE float ts_sigmoid(float x) {
    return 1.0F / (1.0F + expf(-x));
}

TS_INLINE float ts_swiglu(float gate, float up) {
    return gate * ts_sigmoid(gate) * up;
}

TS_INLINE float ts_inverse_rms(float sum_of_squares, int width, float epsilon) {
    return 1.0F / sqrtf(sum_of_squares / (float)width + epsilon);
}

TS_INLINE float ts_gated_value(const ts_gate_params *params, int row, int column) {
    int gate = column / params->width * params->gate_step + (params->is_per_head ? 0 : column % params->width);
    return ts_view_value(params->values, row, column) * ts_sigmoid(ts_view_value(params->gates, row, gate));
}

TS_INLINE float ts_convolved_value(const ts_convolve_params *params, int row, int column) {
    int span = params->batch.rows[row].span;
    int taps = span >= 0 ? ts_min(params->taps, row - params->batch.spans[span].first_row + 1) : 0;
    float sum = 0.0F;
    for (int tap = 0; tap < taps; tap++) {
        int at = tap * params->width + column;
        float weight = params->base[at] + ts_view_value(params->offsets, row, at / params->group);
        sum += weight * ts_view_value(params->in, row - tap, column);
    }
    return sum;
}

/* The tokens of one of ts_op_score_edges' scores, whose row of `states` is `slot`. */
typedef struct ts_edge {
    int32_t parent, child;
    bool is_known; /* to the codebooks */
} ts_edge;

TS_INLINE ts_edge ts_edge_at(const ts_score_edges_params *params, int slot, int index) {
    const ts_batch *batch = &params->batch;
    int k = params->k;
    ts_edge edge = {slot % params->depths > 0 ? params->candidate_tokens[(slot - 1) * k + index / k]
                                              : batch->tokens[batch->spans[slot / params->depths].first_row],
                    params->candidate_tokens[slot * k + index % k], false};
    edge.is_known = ts_min(edge.parent, edge.child) >= 0 && ts_max(edge.parent, edge.child) < params->vocabulary;
    return edge;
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

typedef struct ts_rotation {
    float cosine, sine;
} ts_rotation;

TS_INLINE ts_rotation ts_rope_rotation(const ts_rope *rope, int position, int pair) {
    float angle = (float)position * rope->frequencies[pair];
    ts_rotation rotation = {cosf(angle) * rope->amplitude, sinf(angle) * rope->amplitude};
    return rotation;
}

TS_INLINE void ts_rotate(ts_rotation rotation, float *first, float *second) {
    float turned = *first * rotation.cosine - *second * rotation.sine;
    *second = *first * rotation.sine + *second * rotation.cosine;
    *first = turned;
}

TS_INLINE void ts_rope_turn(const ts_rope *rope, int position, int pair, float *first, float *second) {
    ts_rotate(ts_rope_rotation(rope, position, pair), first, second);
}

TS_INLINE float ts_gain_at(ts_position_gain gain, int position) {
    int periods = gain.period > 0 ? position / gain.period : 0;
    return periods > 0 ? 1.0F + gain.strength * logf((float)(1 + periods)) : 1.0F;
}

/* An element of a head as RoPE takes it. `scale` is the head's inverse RMS, and `gain` is from ts_gain_at. */
TS_INLINE float ts_head_element(const ts_head_group *group, int head, int column, float value, float scale,
                                float gain) {
    value = group->bias != NULL ? value + group->bias[head * group->width + column] : value;
    return (group->norm != NULL ? value * scale * group->norm[column] : value) * gain;
}

/* A routed expert's weight, from its score and the sum of the row's picked scores. */
TS_INLINE float ts_routing_weight(const ts_route_params *params, float score, float total) {
    return (params->normalize ? score / (total + 1e-20F) : score) * params->scale;
}

/* What an expert is picked by, apart from its bias. */
TS_INLINE float ts_routing_score(const ts_route_params *params, float logit) {
    return params->softmax ? logit : ts_sigmoid(logit);
}

TS_INLINE float ts_routing_bias(const ts_route_params *params, int expert) {
    return params->softmax ? 0.0F : params->bias[expert];
}

/* The weight of a row's pick `j`, from the scores of all its picks, best first. */
TS_INLINE float ts_pick_weight(const ts_route_params *params, int row, const float *scores, int j) {
    const ts_routing *routing = &params->routing;
    float total = 0.0F;
    if (!params->softmax) {
        for (int i = 0; i < routing->top_k; i++) {
            total += scores[i];
        }
        return ts_routing_weight(params, scores[j], total);
    }
    /* Probabilities that are normalised over the picks are the softmax of the picks alone. */
    const float *logits = params->normalize ? scores : params->logits + (size_t)row * routing->expert_count;
    int count = params->normalize ? routing->top_k : routing->expert_count;
    for (int i = 0; i < count; i++) {
        total += expf(logits[i] - scores[0]);
    }
    return expf(scores[j] - scores[0]) / total * params->scale;
}

/* What ts_op_choose maximises for one row of logits. */
typedef struct ts_chooser {
    float temperature;
    uint64_t noise_key;
} ts_chooser;

TS_INLINE ts_chooser ts_chooser_of_row(const ts_batch *batch, int index) {
    ts_row row = batch->rows[index];
    ts_chooser chooser = {0.0F, 0};
    if (row.span >= 0) {
        chooser.temperature = batch->spans[row.span].temperature;
        chooser.noise_key = ts_noise_key(batch->spans[row.span].seed, row.position + 1);
    }
    return chooser;
}

TS_INLINE ts_chooser ts_chooser_for(const ts_choose_params *params, int output) {
    return ts_chooser_of_row(&params->batch, params->output_rows[output]);
}

/* Taking the row's highest logit away first keeps a tiny temperature from overflowing. */
TS_INLINE float ts_choice_score(ts_chooser chooser, float logit, float highest, int32_t token) {
    if (chooser.temperature > 0.0F) {
        return (logit - highest) / chooser.temperature + ts_gumbel_noise(chooser.noise_key, token);
    }
    return logit;
}

/* A whole row's highest logit, and its sum of exp(logit - highest). */
typedef struct ts_normaliser {
    float highest, total;
} ts_normaliser;

/* From `count` partials, which lie `step` apart. NaN in any slice's logits has reached its total. */
TS_INLINE ts_normaliser ts_normaliser_of(const ts_partial_argmax *partials, int count, size_t step) {
    ts_normaliser whole = {-INFINITY, 0.0F};
    for (int i = 0; i < count; i++) {
        whole.highest = fmaxf(whole.highest, partials[i * step].highest);
    }
    for (int i = 0; i < count; i++) {
        whole.total += partials[i * step].total * expf(partials[i * step].highest - whole.highest);
    }
    return whole;
}

TS_INLINE float ts_logprob(ts_normaliser whole, float logit) {
    return (logit - whole.highest) - logf(whole.total);
}

/* The choice that such partials make. */
TS_INLINE ts_choice ts_combine_argmax(ts_chooser chooser, const ts_partial_argmax *partials, int count, size_t step) {
    ts_normaliser whole = ts_normaliser_of(partials, count, step);
    uint64_t best = 0;
    float logit = 0.0F;
    for (int i = 0; i < count; i++) {
        ts_partial_argmax partial = partials[i * step];
        uint64_t key =
            ts_rank_key(ts_choice_score(chooser, partial.logit, whole.highest, partial.token), partial.token);
        logit = key > best ? partial.logit : logit;
        best = ts_higher_key(best, key);
    }
    ts_choice choice = {isnan(whole.total) ? -1 : ts_ranked_id(best), ts_logprob(whole, logit)};
    return choice;
}

/* Ends ts_op_choose for one row. */
TS_INLINE void ts_partial_argmax_of(const ts_choose_params *params, int output, ts_chooser chooser,
                                    ts_partial_argmax partial) {
    if (params->partials != NULL) {
        params->partials[output] = partial;
    } else {
        params->choices[output] = ts_combine_argmax(chooser, &partial, 1, 0);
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

/* Notes that row `node` of a span is step `step` of its accepted path. */
TS_INLINE void ts_record_token(const ts_accept_params *params, const ts_span *span, int step, int node) {
    if (params->history != NULL) {
        int slot = ts_slot(params->batch.pages, span, span->prefix + step);
        params->history[slot] = params->batch.tokens[span->first_row + node];
    }
}

#endif
