#include "drafter_svc/drafters/loose_tree.h"

#include "kernels/base/arithmetic.h"

#include <math.h>
#include <stdlib.h>

void ts_loose_tree_start(ts_loose_tree *tree, int32_t root) {
    tree->count = 1;
    tree->nodes[0] = (ts_loose_node){.token = root, .parent = -1};
}

int ts_loose_tree_find_child(const ts_loose_tree *tree, int parent, int32_t token) {
    int child = tree->nodes[parent].first_child;
    while (child != 0 && tree->nodes[child].token != token) {
        child = tree->nodes[child].next_sibling;
    }
    return child;
}

int ts_loose_tree_best_child(const ts_loose_tree *tree, int parent) {
    int best = tree->nodes[parent].first_child;
    for (int child = best; child != 0; child = tree->nodes[child].next_sibling) {
        best = tree->nodes[child].score >= tree->nodes[best].score ? child : best;
    }
    return best;
}

int ts_loose_tree_add_child(ts_loose_tree *tree, int parent, int32_t token, double score) {
    ts_loose_node *above = &tree->nodes[parent];
    score = fmin(score, above->score);
    int child = ts_loose_tree_find_child(tree, parent, token);
    if (child != 0) {
        tree->nodes[child].score = fmax(tree->nodes[child].score, score);
        return child;
    }
    tree->nodes[tree->count] = (ts_loose_node){score, token, (int16_t)parent, .next_sibling = above->first_child};
    above->first_child = (int16_t)tree->count;
    return tree->count++;
}

void ts_loose_tree_add(ts_loose_tree *into, const ts_draft_tree *tree) {
    int16_t places[TS_MAX_TREE_NODES] = {0};
    for (int node = 1; node < tree->nodes; node++) {
        places[node] =
            (int16_t)ts_loose_tree_add_child(into, places[tree->parents[node]], tree->tokens[node], tree->scores[node]);
    }
}

/* Of equal scores the earlier node is the better, which keeps parents first. */
static int compare_nodes(const void *a, const void *b, void *tree) {
    const ts_loose_node *nodes = ((const ts_loose_tree *)tree)->nodes;
    int16_t first = *(const int16_t *)a;
    int16_t second = *(const int16_t *)b;
    if (nodes[first].score == nodes[second].score) {
        return first - second;
    }
    return nodes[first].score > nodes[second].score ? -1 : 1;
}

ts_draft_tree ts_loose_tree_take_best(ts_loose_tree *tree, int most_nodes, ts_tree_room *room) {
    int16_t order[TS_MAX_LOOSE_NODES];
    int16_t places[TS_MAX_LOOSE_NODES];
    for (int node = 0; node < tree->count; node++) {
        order[node] = (int16_t)node;
    }
    qsort_r(order, (size_t)tree->count, sizeof *order, compare_nodes, tree);
    int count = ts_min(tree->count, most_nodes);
    for (int place = 0; place < count; place++) {
        const ts_loose_node *node = &tree->nodes[order[place]];
        places[order[place]] = (int16_t)place;
        room->tokens[place] = node->token;
        room->parents[place] = place > 0 ? places[node->parent] : -1;
        room->scores[place] = node->score;
    }
    return (ts_draft_tree){count, room->tokens, room->parents, room->scores};
}
