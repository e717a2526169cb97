/* One rank's share of the target's weights, on the device: its heads, its slices of every MLP and expert, and its part
 * of the vocabulary. Norms, routers and MLA's projections down to the latent are the same on every rank. */
#ifndef TS_VERIFIER_SVC_ENGINE_TARGET_WEIGHTS_H
#define TS_VERIFIER_SVC_ENGINE_TARGET_WEIGHTS_H

#include "common/decoder/embedding.h"
#include "common/decoder/gqa.h"
#include "common/decoder/mlp.h"
#include "common/decoder/ranks.h"

/* MLA's. */
typedef struct ts_target_attention {
    ts_matrix *compress;     /* hidden to: the query's low rank (or its heads, without one), latent, rotary key */
    const float *query_norm; /* NULL without a query rank, as is the next */
    ts_matrix *expand_query; /* to each head's plain part and then its rotary part */
    const float *latent_norm;
    ts_matrix *absorb_keys;   /* for each head: its plain query to the latent space */
    ts_matrix *expand_values; /* for each head: the attended latent to its value */
    ts_matrix *output;
} ts_target_attention;

typedef struct ts_target_layer {
    const float *attention_norm, *mlp_norm;
    /* One of these two, or neither on a rank that has no head. */
    ts_target_attention attention;
    ts_gqa_weights grouped;
    ts_mlp mlp;                /* the dense MLP or the shared experts; empty if there are neither */
    ts_matrix *router;         /* NULL in a dense layer */
    const float *routing_bias; /* NULL with softmax routing */
    ts_mlp experts;
} ts_target_layer;

typedef struct ts_target_weights {
    ts_range heads, kv_heads; /* MLA has no KV heads */
    ts_embedding vocabulary;
    ts_rope rope;
    const float *final_norm;
    ts_target_layer layers[TS_MAX_LAYERS];

    int projected_taps;          /* that the drafter's `fc` takes; 0 without one */
    ts_range projection_columns; /* of the joined taps, that this rank applies it to */
    ts_matrix *projection;       /* NULL if there are none */
} ts_target_weights;

/* Everything goes into the loader's arena. */
ts_status ts_target_weights_load(ts_loader *loader, const ts_target_config *config, ts_ranks ranks,
                                 ts_target_weights *out);

/* The same for the `fc` in the loader's checkpoint, which is a drafter's. */
ts_status ts_target_projection_load(ts_loader *loader, const ts_target_config *config, ts_ranks ranks,
                                    ts_target_weights *out);

/* The elements that a token takes in each layer of the rank's cache. */
int ts_target_cache_width(const ts_target_config *config, const ts_target_weights *weights);

/* The tokens whose embedding and logits a rank holds. */
ts_range ts_target_tokens(const ts_target_config *config, int rank, int ranks);

#endif
