/* The drafter's side of requests, whichever kind it is: their sequences, their context and their trees. Drafting only
 * changes speed, so whatever goes wrong with it here, the request goes on plainly. */
#ifndef TS_DRAFTER_SVC_SCHEDULER_DRAFTING_H
#define TS_DRAFTER_SVC_SCHEDULER_DRAFTING_H

#include "drafter_svc/drafters/merge.h"
#include "drafter_svc/verifiers/tree_batch.h"
#include "kernels/cpu/threads.h"

typedef struct ts_drafting {
    ts_drafter *drafter; /* NULL with --drafter none, when every request's budget is 0 */
    bool uses_noise;
    bool merges_automatic, merges_fixed; /* lookup's candidates into the trees of requests with such budgets */
    ts_merger *merger;                   /* NULL if the drafter is cheap */
    ts_threads *guide_threads;           /* They improve the trees of requests that have guides, a request to each. */
} ts_drafting;

/* Both are for one that has its drafter and its switches set. It must be closed whether or not it opens. */
ts_status ts_drafting_open(ts_drafting *drafting);
void ts_drafting_close(ts_drafting *drafting);

/* As in ts_drafter_info. Having no drafter is cheap too. */
static inline bool ts_drafting_is_cheap(const ts_drafting *drafting) {
    return drafting->drafter == NULL || drafting->drafter->info.is_cheap;
}

/* The most tokens that a round can yield from one of the drafter's own trees. */
static inline int ts_drafting_longest_path(const ts_drafting *drafting) {
    return drafting->drafter != NULL ? drafting->drafter->info.max_depth + 1 : 1;
}

/* The same for this request's next tree, with all that may be added to it. */
int ts_drafting_longest_path_of(const ts_drafting *drafting, const ts_request *request);

/* Opens the request's sequence, and sets cache aside for it. *cached is how much of its context the drafter's prefix
 * cache has. Returns false, and holds nothing, if the request has a budget of its own and others hold that cache. */
bool ts_drafting_start(const ts_drafting *drafting, ts_request *request, const ts_welcome *welcome, int *cached);

/* Closes its sequence, if it has one. Returns how many of its tokens stay in the drafter's prefix cache. */
int ts_drafting_stop(const ts_drafting *drafting, ts_request *request);

/* Keeps the features of the request's next committed tokens, if the drafter takes any. */
void ts_drafting_keep(const ts_drafting *drafting, ts_request *request, const void *features, int rows);

/* Call before a round. Returns false if a request with a budget of its own needs cache that others hold. */
bool ts_drafting_make_room(const ts_drafting *drafting, ts_request *request);

/* Whether it should catch up now, without waiting for a round. */
bool ts_drafting_is_behind(const ts_drafting *drafting, const ts_request *request);

/* Gives the drafter the context that the requests have gained, and returns the most tokens that one had. */
int ts_drafting_catch_up(const ts_drafting *drafting, ts_request *const *requests, int count);

/* Adds a tree of at most budgets[i] nodes and its root for each request, in order. They must have caught up, and every
 * budget be above 0. The rule may be NULL. Fails only if memory runs out. */
ts_status ts_drafting_add_trees(const ts_drafting *drafting, ts_request *const *requests, const int *budgets, int count,
                                const ts_depth_rule *rule, ts_round_batch *batch);

/* Adds a tree of only a root. */
ts_status ts_drafting_add_root(ts_request *request, ts_round_batch *batch);

#endif
