/* A tree of guesses, as any kind of drafter gives it. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_TREE_H
#define TS_DRAFTER_SVC_DRAFTERS_TREE_H

#include <stdint.h>

/* In best-first order, so any prefix is the best tree of its size. The arrays are [nodes], and borrowed. */
typedef struct ts_draft_tree {
    int nodes; /* root included */
    const int32_t *tokens;
    const int32_t *parents; /* earlier nodes, and -1 for the root */
    const double *scores;   /* each node's log-probability of being reached */
} ts_draft_tree;

#endif
