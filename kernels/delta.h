/* Gated DeltaNet, the recurrent mixer of Qwen3.5. It binds like the operations of ops.h.
 *
 * Prompts, trees and single tokens all take the same recurrence, a token at a time: the chunked form that other engines
 * prefill with rounds differently. A sequence has one state, however many nodes its tree has. Each branch is run again
 * from the root, and so is the accepted path once it is known. */
#ifndef TS_KERNELS_DELTA_H
#define TS_KERNELS_DELTA_H

#include "kernels/base/arithmetic.h"
#include "kernels/ops.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    TS_MAX_DELTA_WIDTH = 128, /* of a head's key or value */
    TS_DELTA_TAPS = 4,        /* of the convolution */
};

/* Each key head, which also has a query, serves equally many neighbouring value heads. */
typedef struct ts_delta_shape {
    int key_heads, value_heads;
    int key_width, value_width;
} ts_delta_shape;

/* The convolution's channels: all the queries, then all the keys, then all the values. */
TS_INLINE int ts_delta_channels(ts_delta_shape shape) {
    return 2 * shape.key_heads * shape.key_width + shape.value_heads * shape.value_width;
}

/* A value head's matrix, in the device's own order. */
TS_INLINE int ts_delta_matrix_floats(ts_delta_shape shape) {
    return ts_round_up(shape.key_width, 4) * shape.value_width;
}

/* A sequence's state in one layer: the matrices, and then the convolution's last inputs, oldest first. */
TS_INLINE size_t ts_delta_state_floats(ts_delta_shape shape) {
    return (size_t)shape.value_heads * ts_delta_matrix_floats(shape) +
           ts_round_up((TS_DELTA_TAPS - 1) * ts_delta_channels(shape), 4);
}

typedef struct ts_delta_weights {
    const float *convolutions[3];      /* of queries, keys and values: [channels, TS_DELTA_TAPS], oldest input first */
    const float *log_rate, *rate_bias; /* [value_heads]: A_log and dt_bias */
    const float *norm;                 /* [value_width] */
} ts_delta_weights;

/* Which states a span uses. They are numbered from 1. */
typedef struct ts_span_states {
    int32_t start; /* what it starts from, or 0 for zeros */
    int32_t own;   /* gets the state after a chain's last row, or after a tree's root */
    int32_t saved; /* or 0; it gets the state after `saved_rows` rows of a chain */
    int32_t saved_rows;
} ts_span_states;

/* What all the layers have in common during a step. */
typedef struct ts_delta_step {
    ts_delta_shape shape;
    int layers;
    const ts_delta_weights *weights;   /* [layers] */
    float *states;                     /* [any number, layers, ts_delta_state_floats] */
    ts_batch batch;                    /* after ts_op_layout */
    const ts_span_states *span_states; /* [span_count] */
    /* The inputs of the trees' nodes, kept for the replay. A node's row in a layer is that of its logits. */
    ts_view kept_heads; /* [layers * kept_rows, channels] */
    ts_view kept_rates; /* float32 [layers * kept_rows, 2 * value_heads] */
    int kept_rows;
} ts_delta_step;

/* One layer, from its projections to the input of its last one. */
typedef struct ts_delta_params {
    ts_delta_step step;
    int layer;
    ts_view out;   /* [row_count, value_heads * value_width]; padding rows are not written */
    ts_view heads; /* [row_count, channels and then the output's gates] */
    ts_view rates; /* float32 [row_count, 2 * value_heads]: each head's `a`, and then each one's `b` */
    float epsilon; /* of the output's norm */
} ts_delta_params;
void ts_op_delta(ts_device *device, const ts_delta_params *params);

/* After every layer has run. Takes each tree's own states from its root to the end of its accepted path. */
typedef struct ts_replay_paths_params {
    ts_delta_step step;
    ts_paths paths;
} ts_replay_paths_params;
void ts_op_replay_paths(ts_device *device, const ts_replay_paths_params *params);

#ifdef __cplusplus
}
#endif
#endif
