/* Gives each request of a round its tree: at its own budget, or at the size that `auto` finds best for the batch. It
 * times the drafts, and learns from what is accepted. */
#ifndef TS_DRAFTER_SVC_SCHEDULER_TREE_BUDGET_H
#define TS_DRAFTER_SVC_SCHEDULER_TREE_BUDGET_H

#include "drafter_svc/budget/budget.h"
#include "drafter_svc/budget/calibration.h"
#include "drafter_svc/scheduler/drafting.h"

/* All zeros is one that has learnt nothing. */
typedef struct ts_tree_budget {
    ts_budget budget;
    ts_calibration greedy, sampled;
    unsigned probes; /* so far; they go round the requests */

    /* Scratch for a round. */
    ts_request *drafted[TS_MAX_BATCH_TREES];
    int sizes[TS_MAX_BATCH_TREES], contexts[TS_MAX_BATCH_TREES];
    float chances[TS_MAX_BATCH_TREES * TS_MAX_AUTO_NODES];
} ts_tree_budget;

typedef struct ts_tree_budget_round {
    const ts_drafting *drafting;
    const ts_welcome *limits; /* the verifier's */
    ts_round_costs *costs;
    ts_request *const *requests;
    ts_round_load load; /* of those */
} ts_tree_budget_round;

/* The most nodes besides the root that the request's next tree may have. */
int ts_tree_budget_most_nodes(const ts_request *request, const ts_welcome *limits);

/* The same if it has a budget of its own, and otherwise 0. */
int ts_tree_budget_fixed_nodes(const ts_request *request, const ts_welcome *limits);

/* Counts one more request into a load. */
void ts_tree_budget_count(ts_round_load *load, const ts_request *request, const ts_welcome *limits);

/* Whether a request that is between rounds should start afresh, to get its features again. */
bool ts_tree_budget_wakes(ts_tree_budget *budgets, const ts_round_costs *costs, const ts_request *request);

/* Fills an empty batch, and may put its requests to sleep. Fails only if memory runs out. */
ts_status ts_tree_budget_add_trees(ts_tree_budget *budgets, const ts_tree_budget_round *round, ts_round_batch *batch);

/* Learns from the path that one tree of a batch got. */
void ts_tree_budget_learn(ts_tree_budget *budgets, const ts_round_batch *batch, int index, const ts_path *path);

#endif
