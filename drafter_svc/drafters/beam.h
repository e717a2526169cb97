/* The trees of a drafter whose distribution depends on the parent. They grow on the device a depth at a time, by
 * ts_op_grow_trees, which writes them straight to host memory. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_BEAM_H
#define TS_DRAFTER_SVC_DRAFTERS_BEAM_H

#include "drafter_svc/drafters/candidates.h"
#include "drafter_svc/drafters/drafter.h"

enum {
    TS_MAX_BEAM_ROWS = 4 * TS_DRAFT_CALL_SEQUENCES /* of all frontiers together */
};

/* The arena owns all that it points to, but for the candidates. */
typedef struct ts_beam {
    const ts_candidates *candidates;
    int fixed_width;       /* or 0 */
    int32_t *most_nodes;   /* as growth.trees has them */
    const int32_t *counts; /* 0, 1, 2 and so on, on the device */
    ts_grow_trees_params growth;
} ts_beam;

/* `attends` says whether a frontier's rows go through attention. */
ts_beam ts_beam_create(ts_arena *arena, const ts_candidates *candidates, int fixed_width, bool attends);

typedef struct ts_tree_start {
    int32_t root;
    int budget; /* as in ts_draft_query */
} ts_tree_start;

/* Begins up to TS_DRAFT_CALL_SEQUENCES trees, and chooses the frontiers' width, which depends only on their count and
 * room. */
void ts_beam_plant(ts_beam *beam, const ts_tree_start *starts, int count);

/* The frontiers' rows. Their pages are the staged batch's. */
ts_batch ts_beam_batch(const ts_beam *beam);

/* Queues one level, from the candidates' logits unless it is `from` nothing. `lead` and `is_stepwise` are as in
 * ts_blend_noise_params. */
void ts_beam_grow(const ts_beam *beam, ts_growth_source from, int lead, bool is_stepwise);

/* These are for after a sync. The first gives how many nodes the frontiers have, and their scores. */
int ts_beam_frontier_scores(const ts_beam *beam, double scores[TS_MAX_BEAM_ROWS]);
void ts_beam_trees(const ts_beam *beam, ts_draft_tree *trees);

#endif
