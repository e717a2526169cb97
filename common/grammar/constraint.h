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

/* A node that is forbidden, that llguidance fails at, or that there is no time for gets TS_MASK_UNKNOWN, as do those
 * below it. It fails only for the root, or if the grammar has been so slow that it holds others up. */
ts_status ts_constraint_mask_tree(ts_constraint *constraint, const ts_tree_to_mask *tree, ts_token_masks *masks);

#endif
