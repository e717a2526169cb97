/* What both devices share of Gated DeltaNet: where a token's inputs lie, and all but the matrix's own arithmetic. */
#ifndef TS_KERNELS_MATH_RECURRENCE_H
#define TS_KERNELS_MATH_RECURRENCE_H

#include "kernels/delta.h"
#include "kernels/math/formulas.h"

/* One sequence's tokens in one layer. A place is one of them: a step of the chain or path, or a node of the tree.
 * Places -1, -2 and so on are the tokens before the first. */
typedef struct ts_delta_run {
    ts_delta_shape shape;
    const ts_delta_weights *weights;
    const float *start; /* NULL for zeros */
    float *own, *saved; /* The second may be NULL. */
    int steps;          /* the first places, which `own` takes in */
    int saved_steps;
    int nodes;               /* of a tree whose branches follow those steps, or 0 */
    const int32_t *parents;  /* of that tree */
    const ts_accepted *path; /* or NULL: which rows the steps are */
    ts_view heads, rates;
    size_t first_row; /* in those two */
} ts_delta_run;

TS_INLINE float *ts_delta_state(const ts_delta_step *step, int state, int layer) {
    size_t index = (size_t)(state - 1) * step->layers + layer;
    return state > 0 ? step->states + index * ts_delta_state_floats(step->shape) : NULL;
}

TS_INLINE size_t ts_kept_row(const ts_delta_step *step, const ts_span *span, int layer, int node) {
    return (size_t)layer * step->kept_rows + span->first_output + node;
}

TS_INLINE ts_delta_run ts_forward_run(const ts_delta_params *params, int index) {
    const ts_delta_step *step = &params->step;
    const ts_span *span = &step->batch.spans[index];
    ts_span_states states = step->span_states[index];
    ts_delta_run run = {step->shape,
                        step->weights + params->layer,
                        ts_delta_state(step, states.start, params->layer),
                        ts_delta_state(step, states.own, params->layer),
                        ts_delta_state(step, states.saved, params->layer),
                        span->is_tree ? ts_min(span->rows, 1) : span->rows,
                        states.saved_rows,
                        span->is_tree ? span->rows : 0,
                        step->batch.parents + span->first_row,
                        NULL,
                        params->heads,
                        params->rates,
                        (size_t)span->first_row};
    return run;
}

TS_INLINE ts_delta_run ts_replay_run(const ts_replay_paths_params *params, int index, int layer) {
    const ts_delta_step *step = &params->step;
    const ts_span *span = &step->batch.spans[index];
    float *own = ts_delta_state(step, step->span_states[index].own, layer);
    ts_delta_run run = {step->shape,
                        step->weights + layer,
                        own,
                        own,
                        NULL,
                        span->is_tree && span->rows > 0 ? params->paths.lengths[index] - 1 : 0,
                        0,
                        0,
                        NULL,
                        params->paths.steps + span->first_row + 1,
                        step->kept_heads,
                        step->kept_rates,
                        ts_kept_row(step, span, layer, 0)};
    return run;
}

TS_INLINE size_t ts_row_of_place(const ts_delta_run *run, int place) {
    return run->first_row + (run->path != NULL ? run->path[place].node : place);
}

/* [TS_DELTA_TAPS - 1, channels]: the convolution's last inputs in a state. They keep their own type. */
TS_INLINE ts_view ts_window_of(const ts_delta_run *run, const float *state) {
    ts_view window = {(float *)state + (size_t)run->shape.value_heads * ts_delta_matrix_floats(run->shape),
                      run->heads.dtype, ts_delta_channels(run->shape)};
    return window;
}

/* The convolution's inputs at one place, as a view of one row. Its data is NULL before the sequence's start. */
TS_INLINE ts_view ts_inputs_at(const ts_delta_run *run, int place) {
    ts_view row = run->heads;
    if (place < 0 && run->start == NULL) {
        row.data = NULL;
        return row;
    }
    row = place >= 0 ? row : ts_window_of(run, run->start);
    size_t index = place >= 0 ? ts_row_of_place(run, place) : (size_t)(TS_DELTA_TAPS - 1 + place);
    row.data = (char *)row.data + index * row.stride * (row.dtype == TS_F32 ? 4 : 2);
    return row;
}

/* A token's convolution reads its own inputs and those of its three nearest ancestors. */
TS_INLINE int ts_place_before(const ts_delta_run *run, int place) {
    return run->nodes > 0 && place > 0 ? run->parents[place] : place - 1;
}

/* Where a value head's query (0), key (1) or value (2) lies. */
typedef struct ts_head_part {
    int channel, width;
    const float *kernels; /* [width, TS_DELTA_TAPS] */
} ts_head_part;

TS_INLINE ts_head_part ts_part_of_head(ts_delta_shape shape, const ts_delta_weights *weights, int head, int which) {
    int width = which < 2 ? shape.key_width : shape.value_width;
    int first = (which < 2 ? head / (shape.value_heads / shape.key_heads) : head) * width;
    ts_head_part part = {which * shape.key_heads * shape.key_width + first, width,
                         weights->convolutions[which] + (size_t)first * TS_DELTA_TAPS};
    return part;
}

/* Added to the sum of squares by which a key becomes a unit vector. A query is then shorter by the root of its width.
 */
#define TS_DELTA_EPSILON 1e-6F

/* The matrix S becomes decay * S + key * (strength * (value - decay * S^T key))^T. */
typedef struct ts_delta_rates {
    float decay, strength;
} ts_delta_rates;

TS_INLINE ts_delta_rates ts_rates_at(const ts_delta_run *run, int place, int head, float log_rate, float rate_bias) {
    size_t row = ts_row_of_place(run, place);
    float time = ts_view_value(run->rates, row, head) + rate_bias;
    float softplus = time > 20.0F ? time : log1pf(expf(time));
    ts_delta_rates rates = {expf(-expf(log_rate) * softplus),
                            ts_sigmoid(ts_view_value(run->rates, row, run->shape.value_heads + head))};
    return rates;
}

TS_INLINE float ts_correction(ts_delta_rates rates, float value, float recalled) {
    return rates.strength * (value - rates.decay * recalled);
}

#endif
