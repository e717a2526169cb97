/* The target's two ends, its embedding and its output head. The drafter uses them too. */
#ifndef TS_COMMON_DECODER_EMBEDDING_H
#define TS_COMMON_DECODER_EMBEDDING_H

#include "common/batch/builder.h"
#include "common/decoder/config.h"
#include "common/weights/loader.h"

typedef struct ts_embedding {
    ts_range tokens;   /* that this rank holds */
    ts_view embedding; /* [tokens, hidden], as stored */
    ts_matrix *head;
} ts_embedding;

/* A verifier's table of all tokens, which a drafter in its process can read if it has the same device. */
typedef struct ts_embedding_loan {
    ts_view table;
    const ts_device_info *device;
} ts_embedding_loan;

/* The loader's checkpoint is the target's. Its scope is changed. */
ts_embedding ts_embedding_load(ts_loader *loader, const ts_target_config *config, ts_range tokens);
/* Each half of that, for a drafter that has the other. */
ts_view ts_embedding_load_table(ts_loader *loader, const ts_target_config *config, ts_range tokens);
ts_matrix *ts_embedding_load_head(ts_loader *loader, const ts_target_config *config, ts_range tokens);

/* Queues the embedding of the batch's tokens into `out`. Those that another rank holds give zeros. */
void ts_embedding_lookup(ts_device *device, const ts_embedding *vocabulary, const ts_batch *batch, ts_view out);

/* Queues the logits of the staged batch's outputs, from its final normed rows: float32 [outputs, tokens]. */
void ts_embedding_logits(ts_device *device, const ts_embedding *vocabulary, const ts_batch_builder *stage,
                         ts_view normed, ts_view out);

#endif
