/* What a kind of drafter gives drafting.c. Each function does the work of its namesake in drafting.h. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_DRAFTER_H
#define TS_DRAFTER_SVC_DRAFTERS_DRAFTER_H

#include "drafter_svc/metrics.h"
#include "drafter_svc/scheduler/drafting.h"

typedef struct ts_drafter_kind {
    bool is_free;
    int (*longest_path)(const ts_drafting *drafting);
    ts_page_pool *(*pages)(const ts_drafting *drafting); /* may be NULL */

    /* The request's budget is not 0. Sets request->draft, unless it is to go plainly. */
    bool (*start)(const ts_drafting *drafting, ts_request *request, const ts_welcome *welcome);

    /* For a request whose draft is active. `stop` only frees, and `make_room` may be NULL. */
    void (*stop)(const ts_drafting *drafting, ts_request *request);
    bool (*make_room)(const ts_drafting *drafting, ts_request *request);
    bool (*is_behind)(const ts_drafting *drafting, const ts_request *request);

    /* Some of the requests may have fallen back. */
    int (*catch_up)(const ts_drafting *drafting, ts_request *const *requests, int count);
    ts_status (*add_trees)(const ts_drafting *drafting, ts_request *const *requests, const int *budgets, int count,
                           ts_round_batch *batch);
} ts_drafter_kind;

extern const ts_drafter_kind TS_DFLASH_DRAFTER, TS_LOOKUP_DRAFTER;

/* The request goes on plainly. */
void ts_drafting_fall_back(const ts_drafting *drafting, ts_request *request, ts_fallback reason);

#endif
