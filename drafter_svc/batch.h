/* One round's trees: packing them into a TreeBatch, and matching the verifier's Acceptance to them. */
#ifndef TS_DRAFTER_SVC_BATCH_H
#define TS_DRAFTER_SVC_BATCH_H

#include "common/rpc/verify_messages.h"
#include "drafter_svc/request.h"

/* All zeros is an empty one. */
typedef struct ts_round_batch {
    int count;
    ts_request *requests[TS_MAX_BATCH_TREES];
    uint64_t ids[TS_MAX_BATCH_TREES];
    uint32_t rounds[TS_MAX_BATCH_TREES];
    int32_t offsets[TS_MAX_BATCH_TREES + 1];
    ts_buffer tokens, parents;
} ts_round_batch;

/* One request's part of an Acceptance; it points into that. */
typedef struct ts_path {
    int length; /* 0 if the verifier gave `error` instead */
    const int32_t *tokens;
    const float *logprobs;
    const void *features; /* NULL if the request skips them */
    const ts_sequence_error *error;
} ts_path;

/* Copies the tree. The batch must have room for one more. */
ts_status ts_round_batch_add(ts_round_batch *batch, ts_request *request, const ts_draft_tree *tree);

/* Points into the batch. */
ts_tree_batch ts_round_batch_message(const ts_round_batch *batch);

/* Gives a path for each tree, or fails if the acceptance is not a sound answer to this batch. */
ts_status ts_round_batch_match(const ts_round_batch *batch, const ts_acceptance *acceptance, int vocabulary,
                               ts_path *paths);

void ts_round_batch_clear(ts_round_batch *batch); /* keeps its memory for the next round */
void ts_round_batch_free(ts_round_batch *batch);

#endif
