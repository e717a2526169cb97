/* The drafter's side of requests, whichever kind it is: their cache, their context and their trees. Drafting only
 * changes speed, so whatever goes wrong with it here, the request goes on plainly. */
#ifndef TS_DRAFTER_SVC_SCHEDULER_DRAFTING_H
#define TS_DRAFTER_SVC_SCHEDULER_DRAFTING_H

#include "drafter_svc/request/models.h"
#include "drafter_svc/verifiers/tree_batch.h"

typedef struct ts_drafting {
    const ts_models *models;
    bool caches_prefixes;
    bool uses_noise;
} ts_drafting;

/* Its drafts cost nothing beside a step, and it takes no features. So no round is better off without them. */
bool ts_drafting_is_free(const ts_drafting *drafting);

/* The most tokens that a round can yield from one tree. */
int ts_drafting_longest_path(const ts_drafting *drafting);

/* The pool of its paged cache, for the metrics; NULL if it has none. */
const ts_page_pool *ts_drafting_pages(const ts_drafting *drafting);

/* Takes what the prefix cache has of the request's context, and sets aside the rest. Returns false, and holds nothing,
 * if the request has a budget of its own and others hold that cache for now. */
bool ts_drafting_start(const ts_drafting *drafting, ts_request *request, const ts_welcome *welcome);

/* Frees its draft cache, if it has any. */
void ts_drafting_stop(const ts_drafting *drafting, ts_request *request);

/* Keeps the features of the request's next committed tokens, if the drafter takes any. */
void ts_drafting_keep(const ts_drafting *drafting, ts_request *request, const void *features, int rows);

/* Call before a round. Returns false if a request with a budget of its own needs cache that others hold. */
bool ts_drafting_make_room(const ts_drafting *drafting, ts_request *request);

/* It should catch up now, and not wait for a round: DFlash's kept features are large, or they end a prompt or an output
 * and are worth having in the prefix cache; lookup has a prompt to index. */
bool ts_drafting_is_behind(const ts_drafting *drafting, const ts_request *request);

/* Gives the drafter the context that the requests have gained, and returns the most tokens that one had. */
int ts_drafting_catch_up(const ts_drafting *drafting, ts_request *const *requests, int count);

/* Adds a tree of at most budgets[i] nodes and its root for each request, in order. They must have caught up, and every
 * budget be above 0. Fails only if memory runs out. */
ts_status ts_drafting_add_trees(const ts_drafting *drafting, ts_request *const *requests, const int *budgets, int count,
                                ts_round_batch *batch);

/* Adds a tree of only a root. */
ts_status ts_drafting_add_root(ts_request *request, ts_round_batch *batch);

#endif
