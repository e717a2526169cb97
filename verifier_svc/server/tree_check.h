/* Checks on what a drafter sends, before the engine sees it. Plain functions of the message: no socket, no model. */
#ifndef TS_VERIFIER_SVC_SERVER_TREE_CHECK_H
#define TS_VERIFIER_SVC_SERVER_TREE_CHECK_H

#include "common/rpc/messages/verify_messages.h"

/* One tree of a batch; it points into the batch. */
typedef struct ts_checked_tree {
    uint32_t round;
    int nodes;
    int longest_path;       /* in nodes, root included */
    const int32_t *tokens;  /* [nodes] */
    const int32_t *parents; /* [nodes] */
} ts_checked_tree;

/* How many whole sequence ids the batch has. */
size_t ts_tree_batch_count(const ts_tree_batch *batch);

/* Gives tree `index` of that many if the tensors hold all of it and it is well formed, or else fails with TS_INVALID.
 * A fault of the tensors that no one tree can be blamed for fails each of them. */
ts_status ts_tree_batch_check(const ts_tree_batch *batch, size_t index, int vocabulary, ts_checked_tree *out);

#endif
