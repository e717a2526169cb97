/* Trees whose acceptance is known beforehand.
 *
 * At every depth, the best candidate is the target's token with probability 0.74, and that of rank r from 1 to 31 with
 * 0.2 / (r (r + 1)). A tree is the best-first one over those probabilities, and its scores are their true logarithms.
 * With 7 depths, a round then adds 3.5 tokens at budget 7, 4.0 at 15 and 4.4 at 31. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_SCRIPTED_SCRIPT_H
#define TS_DRAFTER_SVC_DRAFTERS_SCRIPTED_SCRIPT_H

#include "drafter_svc/drafters/drafter.h"

#include <jansson.h>

typedef struct ts_script {
    json_t *requests; /* a reference to the list that `treespec bench serve --save-tokens` writes */
    int vocabulary, depths;
    /* The largest tree's shape. Every other is a prefix of it. */
    int nodes;
    int32_t parents[TS_MAX_TREE_NODES];
    int node_depths[TS_MAX_TREE_NODES], ranks[TS_MAX_TREE_NODES];
    double scores[TS_MAX_TREE_NODES];
} ts_script;

/* `depths` is less than TS_MAX_TREE_NODES. The script takes a reference to `requests`, which its owner releases. */
void ts_script_init(ts_script *script, json_t *requests, int depths, int vocabulary);

/* If `right`, the recorded token of each position stands at a rank drawn by a hash of the seed and that position.
 * Otherwise it stands nowhere. The other nodes hold random tokens, all different. The tree points into the script and
 * into `tokens`, [budget + 1]. Fails if the request is not the one recorded for its seed. */
ts_status ts_script_tree(const ts_script *script, const ts_draft_query *query, bool right, int32_t *tokens,
                         ts_draft_tree *out);

#endif
