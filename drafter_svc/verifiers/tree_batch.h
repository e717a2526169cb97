/* One round's trees: packing them into a TreeBatch, and matching the verifier's Acceptance to them. */
#ifndef TS_DRAFTER_SVC_VERIFIERS_TREE_BATCH_H
#define TS_DRAFTER_SVC_VERIFIERS_TREE_BATCH_H

#include "common/rpc/messages/verify_messages.h"
#include "drafter_svc/drafters/drafter.h"
#include "drafter_svc/request/request.h"

typedef struct ts_batch_entry {
    ts_request *request;
    int first_node, nodes; /* of its whole draft, root included */
    int sent;              /* the leading nodes that go to the verifier */
} ts_batch_entry;

/* All zeros is an empty one. */
typedef struct ts_round_batch {
    int count;
    ts_buffer entries;
    ts_buffer tokens, parents, scores; /* of the drafts */
    ts_buffer message;                 /* the tensors of the TreeBatch */
    ts_buffer sleepers;                /* uint64_t: the sequences that drop their features */
    int sent_nodes;
    int context; /* the mean of its sequences' */
    double send_time;
    bool waited; /* the verifier had other work of this drafter's */
} ts_round_batch;

/* Copies the tree, all of which is to be sent. */
ts_status ts_round_batch_add(ts_round_batch *batch, ts_request *request, const ts_draft_tree *tree);

ts_batch_entry *ts_round_batch_entry(const ts_round_batch *batch, int index);
ts_draft_tree ts_round_batch_draft(const ts_round_batch *batch, int index);

/* `out` points into the batch. */
ts_status ts_round_batch_pack(ts_round_batch *batch, ts_tree_batch *out);

/* Gives a path for each tree, or fails if the acceptance is not a sound answer to this batch. */
ts_status ts_round_batch_match(const ts_round_batch *batch, const ts_acceptance *acceptance, int vocabulary,
                               ts_path *paths);

void ts_round_batch_clear(ts_round_batch *batch); /* keeps its memory for the next round */
void ts_round_batch_free(ts_round_batch *batch);

#endif
