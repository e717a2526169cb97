/* The draft model's side of requests: their cache, their context and their trees. Drafting only changes speed, so
 * whatever goes wrong with it here, the request goes on plainly. */
#ifndef TS_DRAFTER_SVC_DRAFTING_H
#define TS_DRAFTER_SVC_DRAFTING_H

#include "drafter_svc/batch.h"

/* Sets aside the request's draft cache, or as much of it as the drafter can ever give. Returns false, and changes
 * nothing, if other requests hold that for now. */
bool ts_drafting_start(const ts_models *models, ts_request *request);

/* Frees its draft cache, if it has any. */
void ts_drafting_stop(const ts_models *models, ts_request *request);

/* Gives the drafter each path's features, of the kind that `welcome` states. A request's length must already count its
 * path. */
void ts_drafting_extend(const ts_models *models, ts_request *const *requests, const ts_path *paths, int count,
                        const ts_welcome *welcome);

/* The most nodes besides the root that the request's next tree will have. */
int ts_drafting_budget(const ts_request *request);

/* Adds the next tree of each request to the batch. Fails only if memory runs out. */
ts_status ts_drafting_add_trees(const ts_models *models, ts_request *const *requests, int count, ts_round_batch *batch);

#endif
