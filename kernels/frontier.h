/* The steps of DDTree's best-first build. The devices differ only in how they find the best entry of the frontier, so
 * their trees agree bit for bit. */
#ifndef TS_KERNELS_FRONTIER_H
#define TS_KERNELS_FRONTIER_H

#include "kernels/inline.h"
#include "kernels/ops.h"

#include <math.h>

/* Where a node hangs: it holds the candidate of this rank at this depth. */
typedef struct ts_branch {
    int16_t parent, rank, depth;
} ts_branch;

typedef struct ts_tree_builder {
    /* The frontier. Taking an entry adds at most two, so it never has more entries than the tree has nodes. */
    double scores[TS_MAX_TREE_NODES];
    ts_branch waiting[TS_MAX_TREE_NODES];
    ts_branch nodes[TS_MAX_TREE_NODES];
    int waiting_count, node_count;
} ts_tree_builder;

/* Whether frontier entry `a` is taken before `b`: the higher score, then the lexicographically lower path of ranks. */
TS_INLINE bool ts_frontier_precedes(const ts_tree_builder *builder, int a, int b) {
    if (builder->scores[a] != builder->scores[b]) {
        return builder->scores[a] > builder->scores[b];
    }
    /* Neither is the other's ancestor, since both still wait. Their paths first differ just under a shared node. */
    ts_branch left = builder->waiting[a];
    ts_branch right = builder->waiting[b];
    while (left.parent != right.parent) {
        if (left.depth >= right.depth) {
            left = builder->nodes[left.parent];
        } else {
            right = builder->nodes[right.parent];
        }
    }
    return left.rank < right.rank;
}

TS_INLINE size_t ts_candidate_index(const ts_build_tree_params *params, int tree, int depth, int rank) {
    return ((size_t)tree * params->depths + (depth - 1)) * params->k + rank;
}

/* Adds a branch to the frontier, with `base` plus its own log-probability, if that candidate exists. */
TS_INLINE void ts_frontier_offer(ts_tree_builder *builder, const ts_build_tree_params *params, int tree, double base,
                                 int parent, int depth, int rank) {
    if (depth > params->depths || rank >= params->k) {
        return;
    }
    float logprob = params->candidate_logprobs[ts_candidate_index(params, tree, depth, rank)];
    if (isfinite(logprob)) {
        ts_branch branch = {(int16_t)parent, (int16_t)rank, (int16_t)depth};
        builder->scores[builder->waiting_count] = base + (double)logprob;
        builder->waiting[builder->waiting_count++] = branch;
    }
}

/* Makes the tree of only a root. */
TS_INLINE void ts_frontier_start(ts_tree_builder *builder, const ts_build_tree_params *params, int tree) {
    ts_branch root = {-1, 0, 0};
    builder->nodes[0] = root;
    builder->node_count = 1;
    builder->waiting_count = 0;
    params->parents[params->spans[tree].first_row] = -1;
    params->scores[params->spans[tree].first_row] = 0.0;
    ts_frontier_offer(builder, params, tree, 0.0, 0, 1, 0);
}

/* Makes a frontier entry the next node, and offers its next sibling and first child. The order of the arithmetic is
 * the published algorithm's: a sibling's score comes from this node's, not from the parent's. */
TS_INLINE void ts_frontier_take(ts_tree_builder *builder, const ts_build_tree_params *params, int tree, int first_row,
                                int entry) {
    ts_branch branch = builder->waiting[entry];
    double score = builder->scores[entry];
    int last = --builder->waiting_count;
    builder->waiting[entry] = builder->waiting[last];
    builder->scores[entry] = builder->scores[last];

    int node = builder->node_count++;
    size_t candidate = ts_candidate_index(params, tree, branch.depth, branch.rank);
    double without_own = score - (double)params->candidate_logprobs[candidate];
    builder->nodes[node] = branch;
    ts_frontier_offer(builder, params, tree, without_own, branch.parent, branch.depth, branch.rank + 1);
    ts_frontier_offer(builder, params, tree, score, node, branch.depth + 1, 0);
    params->tokens[first_row + node] = params->candidate_tokens[candidate];
    params->parents[first_row + node] = branch.parent;
    params->scores[first_row + node] = score;
}

/* Leaves the span describing the tree that was built, so that it can be verified as it stands. */
TS_INLINE void ts_frontier_finish(const ts_tree_builder *builder, ts_span *span) {
    span->rows = builder->node_count;
    span->outputs = builder->node_count;
}

#endif
