/* The target's two ends, its embedding and its output head. The drafter uses them too. */
#ifndef TS_COMMON_MODEL_VOCABULARY_H
#define TS_COMMON_MODEL_VOCABULARY_H

#include "common/model/loader.h"
#include "common/model/stage.h"
#include "common/model/target_config.h"

typedef struct ts_vocabulary {
    ts_range tokens;   /* that this rank holds */
    ts_view embedding; /* [tokens, hidden], as stored */
    ts_matrix *head;
} ts_vocabulary;

/* The loader's checkpoint is the target's. Its scope is changed. */
ts_vocabulary ts_vocabulary_load(ts_loader *loader, const ts_target_config *config, ts_range tokens);
/* The same for all tokens, without the head: for a drafter that has its own. */
ts_vocabulary ts_vocabulary_load_embedding(ts_loader *loader, const ts_target_config *config);

/* Queues the embedding of the batch's tokens into `out`. Those that another rank holds give zeros. */
void ts_vocabulary_embed(ts_device *device, const ts_vocabulary *vocabulary, const ts_batch *batch, ts_view out);

/* Queues the logits of the staged batch's outputs, from its final normed rows: float32 [outputs, tokens]. */
void ts_vocabulary_logits(ts_device *device, const ts_vocabulary *vocabulary, const ts_stage *stage, ts_view normed,
                          ts_view out);

#endif
