/* The drafter without weights. It finds earlier places where a text ended as it does now, and builds a tree of what
 * followed them. It keeps an index and no tokens: every call is given the same text, which may only have grown. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_LOOKUP_LOOKUP_H
#define TS_DRAFTER_SVC_DRAFTERS_LOOKUP_LOOKUP_H

#include "kernels/base/status.h"

#include <stdint.h>

typedef struct ts_lookup ts_lookup;

/* A text may outgrow `expected_tokens`; its older repeats then become harder to find. */
ts_status ts_lookup_create(int expected_tokens, ts_lookup **out);
void ts_lookup_destroy(ts_lookup *lookup); /* NULL is allowed */

/* How many of the text's tokens are indexed. A repeat is found only if it starts among those. */
int ts_lookup_indexed(const ts_lookup *lookup);

/* Indexes the text up to `count` tokens, in time that is linear in the new ones. */
ts_status ts_lookup_extend(ts_lookup *lookup, const int32_t *tokens, int count);

/* Where a tree goes, best node first, so that any prefix is the best tree of its size. */
typedef struct ts_lookup_tree {
    int most_nodes; /* root included; the room in each array */
    int most_depth;
    int32_t *tokens;
    int32_t *parents;
    double *scores; /* each node's log-probability of being reached */
} ts_lookup_tree;

/* The root is the last of `count` tokens. Returns the number of nodes, which is 1 if nothing repeats. The time depends
 * on that number, and not on the length of the text or on how often it repeats itself. */
int ts_lookup_draft(const ts_lookup *lookup, const int32_t *tokens, int count, const ts_lookup_tree *out);

#endif
