/* Gated DeltaNet, as Qwen3.5 has it in three layers of four. It keeps a state for each sequence in place of keys and
 * values. Under tensor parallelism a rank holds some of the key heads, each with its value heads and their states, and
 * the outputs of all ranks add up to the layer's. */
#ifndef TS_COMMON_DECODER_GATED_DELTA_H
#define TS_COMMON_DECODER_GATED_DELTA_H

#include "common/cache/cache.h"
#include "common/decoder/layers.h"
#include "common/decoder/residual.h"

/* A rank's heads, which may be none. */
ts_delta_shape ts_gated_delta_share(const ts_decoder_config *config, ts_ranks ranks);

typedef struct ts_gated_delta_weights {
    ts_matrix *heads; /* the convolution's channels, and then the output's gates */
    ts_matrix *rates; /* Quantised checkpoints often leave this one as it was, so it is apart. */
    ts_matrix *output;
    ts_delta_weights small;
} ts_gated_delta_weights;

/* Loads the rank's share of `linear_attn` in the loader's scope. It is all NULL on a rank that has no head. */
ts_gated_delta_weights ts_gated_delta_load(ts_loader *loader, const ts_decoder_config *config, ts_ranks ranks);

/* The activations, which serve every layer. */
typedef struct ts_gated_delta {
    ts_device *device;
    ts_delta_weights *small; /* [layers], in device memory */
    ts_delta_params params;  /* but for the layer, the batch and the states */
} ts_gated_delta;

ts_gated_delta ts_gated_delta_create(ts_arena *arena, const ts_decoder_config *config, const ts_residual *residual,
                                     const ts_model_limits *limits);

/* Call for each layer before any runs. They are numbered among the recurrent ones, here and below. */
void ts_gated_delta_add_layer(const ts_gated_delta *mixer, int layer, const ts_gated_delta_weights *weights);

/* Queues the sublayer, from the part's normed rows to its update. The part must be a whole step. */
void ts_gated_delta_run(const ts_gated_delta *mixer, const ts_gated_delta_weights *weights, const ts_step_part *part,
                        const ts_cache *cache, int layer);

/* Queues the taking of the accepted paths of the step that has just run into its sequences' states. */
void ts_gated_delta_replay(const ts_gated_delta *mixer, const ts_batch *batch, const ts_span_states *states,
                           const ts_cache *cache, ts_paths paths);

#endif
