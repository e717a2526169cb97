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

/* Where the convolution's inputs start within a state. */
TS_INLINE size_t ts_window_offset(ts_delta_shape shape) {
    return (size_t)shape.value_heads * ts_delta_matrix_floats(shape);
}

/* The convolution's inputs at one place, as a view of one row. Its data is NULL before the sequence's start. */
TS_INLINE ts_view ts_inputs_at(const ts_delta_run *run, int place) {
    ts_view row = run->heads;
    if (place >= 0) {
        row.data = (char *)row.data + ts_row_of_place(run, place) * row.stride * (row.dtype == TS_F32 ? 4 : 2);
        return row;
    }
    size_t offset = ts_window_offset(run->shape) + (size_t)(TS_DELTA_TAPS - 1 + place) * ts_delta_channels(run->shape);
    row.data = run->start != NULL ? (float *)run->start + offset : NULL;
    row.dtype = TS_F32;
    return row;
}

/* The rows that a token's convolution reads: its three nearest ancestors' and its own. */
typedef struct ts_window {
    ts_view taps[TS_DELTA_TAPS];
} ts_window;

TS_INLINE ts_window ts_window_at(const ts_delta_run *run, int place) {
    ts_window window;
    for (int tap = TS_DELTA_TAPS - 1; tap >= 0; tap--) {
        window.taps[tap] = ts_inputs_at(run, place);
        place = run->nodes > 0 && place > 0 ? run->parents[place] : place - 1;
    }
    return window;
}

TS_INLINE float ts_window_input(const ts_window *window, int tap, int channel) {
    return window->taps[tap].data != NULL ? ts_view_value(window->taps[tap], 0, channel) : 0.0F;
}

/* `kernel` is the channel's own. */
TS_INLINE float ts_convolved(const ts_window *window, int channel, const float *kernel) {
    float sum = 0.0F;
    for (int tap = 0; tap < TS_DELTA_TAPS; tap++) {
        sum += kernel[tap] * ts_window_input(window, tap, channel);
    }
    return sum * ts_sigmoid(sum);
}

/* Where a value head's query (0), key (1) or value (2) lies. */
typedef struct ts_head_part {
    int channel, width;
    const float *kernels; /* [width, TS_DELTA_TAPS] */
} ts_head_part;

TS_INLINE ts_head_part ts_part_of_head(const ts_delta_run *run, int head, int which) {
    ts_delta_shape shape = run->shape;
    int width = which < 2 ? shape.key_width : shape.value_width;
    int first = (which < 2 ? head / (shape.value_heads / shape.key_heads) : head) * width;
    ts_head_part part = {which * shape.key_heads * shape.key_width + first, width,
                         run->weights->convolutions[which] + (size_t)first * TS_DELTA_TAPS};
    return part;
}

/* What makes a key a unit vector, and a query shorter by the root of its width. */
TS_INLINE float ts_delta_scale(float sum_of_squares, int width, bool is_query) {
    float scale = 1.0F / sqrtf(sum_of_squares + 1e-6F);
    return is_query ? scale / sqrtf((float)width) : scale;
}

/* The matrix S becomes decay * S + key * (strength * (value - decay * S^T key))^T. */
typedef struct ts_delta_rates {
    float decay, strength;
} ts_delta_rates;

TS_INLINE ts_delta_rates ts_rates_at(const ts_delta_run *run, int place, int head) {
    size_t row = ts_row_of_place(run, place);
    float time = ts_view_value(run->rates, row, head) + run->weights->rate_bias[head];
    float softplus = time > 20.0F ? time : log1pf(expf(time));
    ts_delta_rates rates = {expf(-expf(run->weights->log_rate[head]) * softplus),
                            ts_sigmoid(ts_view_value(run->rates, row, run->shape.value_heads + head))};
    return rates;
}

TS_INLINE float ts_correction(ts_delta_rates rates, float value, float recalled) {
    return rates.strength * (value - rates.decay * recalled);
}

/* Writes one channel's last inputs, as they are after `steps`, into a state. That may be the one it starts from. */
TS_INLINE void ts_write_window(const ts_delta_run *run, int steps, int channel, float *state) {
    ts_window window = ts_window_at(run, steps - 1);
    float inputs[TS_DELTA_TAPS - 1];
    for (int tap = 1; tap < TS_DELTA_TAPS; tap++) {
        inputs[tap - 1] = ts_window_input(&window, tap, channel);
    }
    for (int i = 0; i < TS_DELTA_TAPS - 1; i++) {
        state[ts_window_offset(run->shape) + (size_t)i * ts_delta_channels(run->shape) + channel] = inputs[i];
    }
}

/* For a run that has steps, once all its heads have read the old window. */
TS_INLINE void ts_advance_windows(const ts_delta_run *run, int channel) {
    if (run->saved != NULL) {
        ts_write_window(run, run->saved_steps, channel, run->saved);
    }
    ts_write_window(run, run->steps, channel, run->own);
}

/* An element of the layer's output. `scale` is its head's inverse RMS. */
TS_INLINE float ts_gated_output(const ts_delta_params *params, int row, int head, int column, float scale) {
    ts_delta_shape shape = params->step.shape;
    int at = head * shape.value_width + column;
    float normed = ts_view_value(params->out, row, at) * scale * params->step.weights[params->layer].norm[column];
    return ts_swiglu(ts_view_value(params->heads, row, ts_delta_channels(shape) + at), normed);
}

#endif
