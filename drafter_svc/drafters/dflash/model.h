/* DFlash's two passes, written once for every device: one stores the target's features as context, and one predicts a
 * whole block of tokens from that context. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_DFLASH_MODEL_H
#define TS_DRAFTER_SVC_DRAFTERS_DFLASH_MODEL_H

#include "common/batch/builder.h"
#include "common/decoder/decoder.h"
#include "common/decoder/embedding.h"
#include "common/weights/loader.h"
#include "drafter_svc/drafters/dflash/config.h"

/* The loader's arena owns all that it points to, but for the config. */
typedef struct ts_dflash_model {
    const ts_dflash_config *config;
    ts_embedding vocabulary;
    ts_decoder *decoder;
    ts_matrix *fc;
    const float *context_norm;
    ts_matrix *context_heads; /* a second copy of every layer's keys and values, so that context takes one GEMM */
    ts_view raw_context;      /* the output of `context_heads` */
} ts_dflash_model;

/* Loads the weights into the loader's arena. The config must outlive the model. */
ts_status ts_dflash_model_load(ts_loader *loader, const ts_dflash_config *config, ts_embedding vocabulary,
                               ts_dflash_model *out);
/* Makes room for the activations of either pass. */
void ts_dflash_model_allocate(ts_dflash_model *model, ts_arena *arena, ts_dtype dtype, int max_rows);

/* Queues the storing of `features` as the batch's rows: [rows, taps * hidden], or [rows, hidden] if `fc` has already
 * `projected` them. `context`, [rows, hidden], gets them as they are after `fc` and `hidden_norm`. */
void ts_dflash_store_context(const ts_dflash_model *model, const ts_batch *batch, const ts_cache *cache,
                             ts_view features, bool projected, ts_view context);

/* Queues the pass over blocks of an anchor and masks. Their rows go into the cache only for this pass: later context
 * overwrites them. `logits` is float32 [outputs, vocabulary]. */
void ts_dflash_predict(const ts_dflash_model *model, const ts_batch_builder *stage, const ts_cache *cache,
                       ts_view logits);

#endif
