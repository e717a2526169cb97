/* The target's forward pass, written once for every device. */
#ifndef TS_VERIFIER_SVC_ENGINE_TARGET_H
#define TS_VERIFIER_SVC_ENGINE_TARGET_H

#include "common/cache/cache.h"
#include "verifier_svc/engine/target_weights.h"

typedef struct ts_target ts_target;

/* Allocates the activations, in the arena. The config and the weights must outlive the target. */
ts_status ts_target_create(ts_device *device, ts_arena *arena, const ts_target_config *config,
                           const ts_target_weights *weights, const ts_model_limits *limits, ts_ranks ranks,
                           ts_target **out);
void ts_target_destroy(ts_target *target); /* NULL is allowed */

typedef struct ts_target_pass {
    const ts_batch_builder *stage; /* the batch, after ts_op_layout */
    const ts_cache *cache;         /* of ts_target_cache_width a layer; gets the batch's rows */
    const ts_taps *taps;
    ts_view tapped;    /* out: [rows, taps * hidden] */
    ts_view projected; /* out, if the taps are projected: [rows, hidden] */
    ts_view logits;    /* out: float32 [outputs, this rank's tokens] */
} ts_target_pass;

/* Queues the pass. */
void ts_target_forward(const ts_target *target, const ts_target_pass *pass);

#endif
