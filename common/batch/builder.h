/* Turns a list of sequences and their new rows into a ts_batch on the device, with one copy. On a GPU the counts are
 * rounded up, and the batch's addresses depend on those counts alone, so that few CUDA graphs serve all batches. */
#ifndef TS_COMMON_BATCH_BUILDER_H
#define TS_COMMON_BATCH_BUILDER_H

#include "common/batch/sampling.h"
#include "common/cache/limits.h"
#include "common/cache/pages.h"
#include "kernels/delta.h"
#include "kernels/device.h"

/* One sequence's part in a step: a chain of tokens, such as a piece of its prompt, or a tree. Plain decoding is a tree
 * of one node. The caller has checked the tokens and parents, and reserved pages for sequence->length + rows tokens. */
typedef struct ts_step_item {
    ts_kv_sequence *sequence;
    const int32_t *tokens;  /* [rows], or NULL if the step reads none */
    const int32_t *parents; /* [rows] for a tree; NULL for a chain */
    int rows;
    int outputs;           /* for a chain: how many of its last rows need logits; all rows of a tree have them */
    ts_sampling sampling;  /* checked by the caller */
    int prompt_length;     /* the tokens from this position on are the sequence's own output */
    bool is_masked;        /* Its outputs have token masks. */
    const int32_t *scored; /* for a chain, or NULL. [outputs]: a token whose log-probability is wanted after each */
    int spare_rows;        /* that later passes will add, on pages that this batch must list */
} ts_step_item;

/* The rounded counts of a staged batch, fit for a graph key. */
typedef struct ts_batch_size {
    int rows, spans, context, outputs;
} ts_batch_size;

typedef struct ts_batch_builder {
    /* The batch last staged. */
    ts_batch batch;
    ts_batch_size size;
    const int32_t *output_rows;        /* [size.outputs], in device memory */
    const ts_span_states *span_states; /* [size.spans], likewise */
    const ts_span *spans;              /* in host memory: one for each item */

    ts_device *device;
    ts_model_limits limits;
    int max_pages;
    int min_rows;
    bool replays_only_trees; /* The owner may set this. A batch with a chain then has no graph, and is not padded. */
    char *host_block, *device_block;
} ts_batch_builder;

/* The arena owns the memory. Every sequence of a batch may be `max_context` long, on pages that they share. A GPU's
 * batches are padded to at least `min_rows`, where the limits allow. */
void ts_batch_builder_init(ts_batch_builder *stage, ts_device *device, ts_arena *arena, const ts_model_limits *limits,
                           int cache_slots, int max_context, int min_rows);

/* Queues the copy. The device must have been synced since this stage's last batch. Fails with TS_INVALID, queueing
 * nothing, if the items exceed the limits or their pages. */
ts_status ts_batch_build(ts_batch_builder *stage, const ts_step_item *items, int count);

/* Whether output i is row i, in this batch and in any other that its graph is replayed for. */
static inline bool ts_batch_outputs_all(const ts_batch_builder *stage) {
    return stage->replays_only_trees && stage->size.outputs == stage->size.rows;
}

#endif
