/* A mixture-of-experts (MoE) feed-forward sublayer: a router, routed experts, and perhaps shared ones. The experts are
 * tensor-parallel: every rank routes alike, and holds a slice of every expert's width. */
#ifndef TS_COMMON_DECODER_MOE_H
#define TS_COMMON_DECODER_MOE_H

#include "common/decoder/layers.h"
#include "common/decoder/mlp.h"
#include "common/decoder/residual.h"

typedef struct ts_moe_weights {
    ts_mlp shared;          /* empty if there are no shared experts, or this rank has no slice of them */
    ts_matrix *shared_gate; /* or NULL */
    ts_matrix *router;
    const float *routing_bias; /* NULL with softmax routing */
    ts_mlp experts;
} ts_moe_weights;

/* Loads the rank's share of `mlp` in the loader's scope. */
ts_moe_weights ts_moe_load(ts_loader *loader, const ts_decoder_config *config, ts_ranks ranks);

/* The activations, which serve every layer. A pick is one of a row's chosen experts. */
typedef struct ts_moe {
    const ts_moe_config *config;
    ts_residual residual;
    ts_view logits;       /* float32 [rows, experts] */
    ts_routing routing;   /* Its `rows` is set for each step. */
    ts_view shared_inner; /* [rows, at least this rank's shared width] */
    ts_view shared_gates; /* float32 [rows, 1], if the config has them */
    ts_view inner;        /* [picks, this rank's expert width] */
} ts_moe;

/* The config must outlive the result. `shared_inner` is borrowed. */
ts_moe ts_moe_create(ts_arena *arena, const ts_moe_config *config, const ts_residual *residual, ts_view shared_inner,
                     int max_rows);

/* Queues the sublayer, from the part's normed rows to its update. */
void ts_moe_run(const ts_moe *moe, const ts_moe_weights *weights, const ts_step_part *part);

#endif
