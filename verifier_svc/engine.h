/* The target and its cache, run one step at a time: forward pass, token choice, accept walk and compaction, with no
 * return to the host between them. It knows nothing of streams or messages. For one thread. */
#ifndef TS_VERIFIER_SVC_ENGINE_H
#define TS_VERIFIER_SVC_ENGINE_H

#include "common/model/stage.h"
#include "common/model/target_config.h"
#include "verifier_svc/ranks.h"

typedef struct ts_engine ts_engine;

/* Points into the engine, and is valid until its next step. */
typedef struct ts_step_result {
    int length;              /* accepted rows, root included */
    const ts_accepted *path; /* [length]; a next.token of -1 after a row with logits means that they held NaN */
    const void *features;    /* [length, taps * hidden] of the limits' dtype, in host memory; NULL without taps */
} ts_step_result;

/* The device must outlive the engine; the checkpoint need not. */
ts_status ts_engine_create(ts_device *device, ts_checkpoint *checkpoint, const ts_model_limits *limits, ts_ranks ranks,
                           ts_engine **out);
void ts_engine_destroy(ts_engine *engine); /* NULL is allowed */

const ts_target_config *ts_engine_config(const ts_engine *engine);
ts_page_pool *ts_engine_pages(ts_engine *engine);

/* Which kernels serve this model's products and attention: "tuned", "general" or "tuned and general". */
const char *ts_engine_kernels(const ts_engine *engine);

/* Runs `count` items, of different sequences and within the limits, and fills as many results. A chain is accepted
 * whole. Each sequence's length grows by its accepted length. Any failure but TS_INVALID, which means that nothing
 * ran, is a fault of the device. */
ts_status ts_engine_step(ts_engine *engine, const ts_taps *taps, const ts_step_item *items, int count,
                         ts_step_result *results);

/* Copies the logits of one item of the last step: [rows, vocabulary] for a tree, else [outputs, vocabulary]. */
ts_status ts_engine_read_logits(ts_engine *engine, int item, float *out);

/* Copies what the cache holds for one token of a sequence: [layers, latent_rank + rope.width] of the limits' dtype. */
ts_status ts_engine_read_cache(ts_engine *engine, const ts_kv_sequence *sequence, int position, void *out);

#endif
