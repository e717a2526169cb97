#include "cli/bench/drafts.h"

#include "cli/bench/cases.h"
#include "kernels/math/noise.h"

#include <string.h>

/* The best candidate has 50 to 90% of the probability, and the rest falls off as the square of the rank. */
void ts_plausible_candidates(ts_candidates *out, uint64_t seed) {
    const int stretch = TS_KIMI_VOCABULARY / TS_DRAFT_BUDGET;
    const int scatter = 27; /* shares no factor with the budget, so each rank has its own stretch of tokens */
    uint64_t counter = ts_mix64(seed);
    for (int depth = 0; depth < TS_DRAFT_DEPTHS; depth++) {
        float best = 0.5F + 0.4F * (float)(ts_mix64(counter++) >> 40) * 0x1p-24F;
        for (int rank = 0; rank < TS_DRAFT_BUDGET; rank++) {
            int index = depth * TS_DRAFT_BUDGET + rank;
            out->logprobs[index] = logf(rank == 0 ? best : (1 - best) / (float)(rank * (rank + 1)));
            out->tokens[index] =
                (depth + rank) * scatter % TS_DRAFT_BUDGET * stretch + (int)(ts_mix64(counter++) % stretch);
        }
    }
}

ts_built_tree ts_unbuilt_tree(int nodes) {
    ts_built_tree tree;
    memset(&tree, 0xff, sizeof tree);
    tree.span = (ts_span){.rows = nodes, .is_tree = 1};
    tree.tokens[0] = 0;
    return tree;
}

void ts_build_draft_tree(ts_device *device, ts_built_tree *tree, const ts_candidates *candidates) {
    ts_op_build_tree(device, &(ts_build_tree_params){.spans = &tree->span,
                                                     .tokens = tree->tokens,
                                                     .parents = tree->parents,
                                                     .scores = tree->scores,
                                                     .candidate_tokens = candidates->tokens,
                                                     .candidate_logprobs = candidates->logprobs,
                                                     .trees = 1,
                                                     .depths = TS_DRAFT_DEPTHS,
                                                     .k = TS_DRAFT_BUDGET});
}

ts_built_tree ts_plausible_tree(ts_device *cpu, int nodes, uint64_t seed) {
    ts_candidates candidates;
    ts_plausible_candidates(&candidates, seed);
    ts_built_tree tree = ts_unbuilt_tree(nodes);
    ts_build_draft_tree(cpu, &tree, &candidates);
    return tree;
}
