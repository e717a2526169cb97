/* Drafts like a trained drafter's, and the trees that DDTree builds from them, on the host. */
#ifndef TS_CLI_BENCH_DRAFTS_H
#define TS_CLI_BENCH_DRAFTS_H

#include "kernels/ops.h"

enum {
    TS_DRAFT_DEPTHS = 15,
    TS_DRAFT_BUDGET = 64, /* nodes besides the root, and so the candidates at each depth */
    TS_DRAFT_NODES = TS_DRAFT_BUDGET + 1,
};

/* ts_op_top_k's results. */
typedef struct ts_candidates {
    int32_t tokens[TS_DRAFT_DEPTHS * TS_DRAFT_BUDGET];
    float logprobs[TS_DRAFT_DEPTHS * TS_DRAFT_BUDGET];
} ts_candidates;

/* ts_op_build_tree's results. */
typedef struct ts_built_tree {
    ts_span span;
    double scores[TS_DRAFT_NODES];
    int32_t tokens[TS_DRAFT_NODES];
    int32_t parents[TS_DRAFT_NODES];
} ts_built_tree;

/* A depth's tokens are distinct, and within Kimi's vocabulary. */
void ts_plausible_candidates(ts_candidates *out, uint64_t seed);

/* Only a root, with room for `nodes`. */
ts_built_tree ts_unbuilt_tree(int nodes);

/* Queues the build. Both are in the device's memory. */
void ts_build_draft_tree(ts_device *device, ts_built_tree *tree, const ts_candidates *candidates);

/* `cpu` is a CPU device. */
ts_built_tree ts_plausible_tree(ts_device *cpu, int nodes, uint64_t seed);

#endif
