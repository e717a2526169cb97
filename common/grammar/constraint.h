/* All that forbids tokens to one output, which is a grammar and min_tokens, as a token mask for each node of a tree. A
 * node's mask depends only on the tokens before it, so speculation changes no choice. For one thread at a time. */
#ifndef TS_COMMON_GRAMMAR_CONSTRAINT_H
#define TS_COMMON_GRAMMAR_CONSTRAINT_H

#include "common/batch/token_masks.h"
#include "common/grammar/grammar.h"

typedef struct ts_constraint ts_constraint;

typedef struct ts_constraint_rules {
    int vocabulary;
    ts_grammar *grammar; /* or NULL */
    /* None of `stop_tokens` may be among the first `min_tokens`, except where the grammar leaves nothing else. */
    uint32_t min_tokens;
    const int32_t *stop_tokens;
    size_t stop_token_count;
} ts_constraint_rules;

/* It copies the tokens, and takes a reference to the grammar. */
ts_status ts_constraint_create(const ts_constraint_rules *rules, ts_constraint **out);
/* One that has had the same output, for another thread. */
ts_status ts_constraint_clone(const ts_constraint *constraint, ts_constraint **out);
void ts_constraint_destroy(ts_constraint *constraint); /* NULL is allowed */

int ts_constraint_length(const ts_constraint *constraint); /* of the output that it has been given */

/* After either of these has failed, with TS_INVALID, the constraint can only be destroyed. */

/* Adds to the output. */
ts_status ts_constraint_commit(ts_constraint *constraint, const int32_t *tokens, int count);

/* The masks of a tree whose root is the end of the output. */
typedef struct ts_tree_to_mask {
    int nodes;
    const int32_t *tokens, *parents; /* [nodes]; neither is read for the root */
    int first_output;                /* the root's, in the step */
} ts_tree_to_mask;

/* A mask near the end of a string of limited length takes milliseconds, so clones may share a tree among their threads.
 * Each walks all of it, and makes the masks that no other has claimed. */
typedef struct ts_mask_claims {
    atomic_bool of_node[TS_MAX_TREE_NODES];
} ts_mask_claims;

/* Comes first, and gives every node but the root TS_MASK_UNKNOWN. */
void ts_mask_claims_begin(ts_mask_claims *claims, const ts_tree_to_mask *tree, ts_token_masks *masks);

/* A node that llguidance fails at, or that there is no time for, stays unknown. So may one that no path can reach.
 * Exactly one of the clones `takes_root`. That one fails for the root, or if the grammar is so slow that it holds
 * others up. */
ts_status ts_constraint_mask_tree(ts_constraint *constraint, const ts_tree_to_mask *tree, bool takes_root,
                                  ts_mask_claims *claims, ts_token_masks *masks);

#endif
