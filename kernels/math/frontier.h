/* The rules of DDTree's best-first build. The devices differ only in how they keep the frontier and find its best
 * entry, so their trees agree bit for bit. */
#ifndef TS_KERNELS_MATH_FRONTIER_H
#define TS_KERNELS_MATH_FRONTIER_H

#include "kernels/base/inline.h"
#include "kernels/ops.h"

/* Where a node hangs: it holds the candidate of this rank at this depth. */
typedef struct ts_branch {
    int16_t parent, rank, depth;
} ts_branch;

/* Whether one waiting branch is taken before another: the higher score, then the lexicographically lower path of
 * ranks. `nodes` are the branches taken so far. */
TS_INLINE bool ts_branch_precedes(const ts_branch *nodes, ts_branch left, double left_score, ts_branch right,
                                  double right_score) {
    if (left_score != right_score) {
        return left_score > right_score;
    }
    /* Neither is the other's ancestor, since both still wait. Their paths first differ just under a shared node. */
    while (left.parent != right.parent) {
        if (left.depth >= right.depth) {
            left = nodes[left.parent];
        } else {
            right = nodes[right.parent];
        }
    }
    return left.rank < right.rank;
}

TS_INLINE size_t ts_candidate_index(const ts_build_tree_params *params, int tree, int depth, int rank) {
    return ((size_t)tree * params->depths + (depth - 1)) * params->k + rank;
}

/* What the next sibling's log-probability is added to. As in the published algorithm it comes from the taken node's
 * score, not from the parent's, which may round differently. */
TS_INLINE double ts_sibling_base(double score, float own_logprob) {
    return score - (double)own_logprob;
}

#endif
