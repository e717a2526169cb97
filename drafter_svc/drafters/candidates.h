/* From a draft pass's logits to each row's best tokens, under its request's bias, cutoffs and noise. It also stages the
 * rows of that pass, which carry those settings. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_CANDIDATES_H
#define TS_DRAFTER_SVC_DRAFTERS_CANDIDATES_H

#include "common/batch/sampling_builder.h"
#include "drafter_svc/drafters/vocabulary.h"

/* The arena owns all that it points to, and it may not move once it is allocated. */
typedef struct ts_candidates {
    ts_draft_vocabulary vocabulary; /* The owner sets this first, and initialises the stage. */
    ts_batch_builder stage;
    ts_sampling_builder processors;
    bool any_noise; /* in the batch that is staged */
    ts_cutoff *cutoffs;
    ts_view logits;  /* float32 [rows, vocabulary.size] */
    int32_t *tokens; /* [rows, k], in draft ids */
    float *logprobs;
} ts_candidates;

void ts_candidates_allocate(ts_candidates *self, ts_arena *arena, int rows, int most_k);

/* Stages the items, whose sampling is the target's. It changes that to what a drafter can heed: not the penalties. */
ts_status ts_candidates_stage(ts_candidates *self, ts_step_item *items, int count);

/* What the operations below depend on, besides their arguments and the stage's size: for a graph's key. */
int ts_candidates_variant(const ts_candidates *self);

/* Whose logits they are. */
typedef struct ts_drafted_rows {
    const ts_batch *batch;      /* It has the staged batch's spans, in the same order. */
    const int32_t *output_rows; /* [count], on the device */
    int count;
    int lead; /* this and the next as in ts_blend_noise_params */
    bool is_stepwise;
} ts_drafted_rows;

/* Queues the search for each row's best `k`. */
void ts_candidates_find(const ts_candidates *self, ts_drafted_rows rows, int k);

#endif
