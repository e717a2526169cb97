/* A draft tree in no order but that parents come first, to which nodes can be added, and from which the best are then
 * taken. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_LOOSE_TREE_H
#define TS_DRAFTER_SVC_DRAFTERS_LOOSE_TREE_H

#include "drafter_svc/drafters/drafter.h"

enum {
    TS_MAX_LOOSE_NODES = 2 * TS_MAX_TREE_NODES
};

/* Node 0 is the root, so 0 also ends a list of children. */
typedef struct ts_loose_node {
    double score;
    int32_t token;
    int16_t parent, first_child, next_sibling;
} ts_loose_node;

typedef struct ts_loose_tree {
    int count;
    ts_loose_node nodes[TS_MAX_LOOSE_NODES];
} ts_loose_tree;

void ts_loose_tree_start(ts_loose_tree *tree, int32_t root);

/* Both give 0 if there is none. */
int ts_loose_tree_find_child(const ts_loose_tree *tree, int parent, int32_t token);
int ts_loose_tree_best_child(const ts_loose_tree *tree, int parent);

/* There must be room. No node scores more than its parent, and one that is there already keeps the better score. */
int ts_loose_tree_add_child(ts_loose_tree *tree, int parent, int32_t token, double score);
void ts_loose_tree_add(ts_loose_tree *into, const ts_draft_tree *tree);

/* The result points into `room`. */
ts_draft_tree ts_loose_tree_take_best(ts_loose_tree *tree, int most_nodes, ts_tree_room *room);

#endif
