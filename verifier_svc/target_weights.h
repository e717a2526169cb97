/* One rank's share of the target's weights, on the device. */
#ifndef TS_VERIFIER_SVC_TARGET_WEIGHTS_H
#define TS_VERIFIER_SVC_TARGET_WEIGHTS_H

#include "common/model/mlp.h"
#include "common/model/vocabulary.h"
#include "verifier_svc/ranks.h"

/* What a rank computes. Everything else, the latent cache included, is the same on every rank. */
typedef struct ts_target_share {
    ts_range heads;
    ts_range dense, expert, shared; /* columns of each kind of MLP's width */
} ts_target_share;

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
    ts_target_attention attention;
    ts_mlp mlp;        /* the dense MLP or the shared experts; its matrices are NULL if there are neither */
    ts_matrix *router; /* NULL in a dense layer */
    const float *routing_bias;
    ts_mlp experts;
} ts_target_layer;

typedef struct ts_target_weights {
    ts_target_share share;
    ts_vocabulary vocabulary;
    ts_rope rope;
    const float *final_norm;
    ts_target_layer layers[TS_MAX_LAYERS];
} ts_target_weights;

/* Everything goes into the loader's arena. */
ts_status ts_target_weights_load(ts_loader *loader, const ts_target_config *config, ts_ranks ranks,
                                 ts_target_weights *out);

#endif
