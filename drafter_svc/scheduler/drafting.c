#include "drafter_svc/scheduler/drafting.h"

#include "drafter_svc/drafters/drafter.h"

/* With no drafter every request's budget is 0, so lookup, which stands in, gets none. */
static const ts_drafter_kind *kind_of(const ts_drafting *drafting) {
    return drafting->models->kind != NULL ? drafting->models->kind : &TS_LOOKUP_DRAFTER;
}

bool ts_drafting_is_free(const ts_drafting *drafting) {
    return kind_of(drafting)->is_free;
}

int ts_drafting_longest_path(const ts_drafting *drafting) {
    return kind_of(drafting)->longest_path(drafting);
}

const ts_page_pool *ts_drafting_pages(const ts_drafting *drafting) {
    const ts_drafter_kind *kind = kind_of(drafting);
    return kind->pages != NULL ? kind->pages(drafting) : NULL;
}

bool ts_drafting_start(const ts_drafting *drafting, ts_request *request, const ts_welcome *welcome) {
    return request->budget == 0 || kind_of(drafting)->start(drafting, request, welcome);
}

void ts_drafting_stop(const ts_drafting *drafting, ts_request *request) {
    if (request->draft.active) {
        kind_of(drafting)->stop(drafting, request);
        ts_buffer_free(&request->draft.backlog);
        request->draft = (ts_draft_state){0};
    }
}

void ts_drafting_fall_back(const ts_drafting *drafting, ts_request *request, ts_fallback reason) {
    ts_metric_add(ts_metrics()->fallbacks[reason], request->draft.active);
    ts_drafting_stop(drafting, request);
}

void ts_drafting_keep(const ts_drafting *drafting, ts_request *request, const void *features, int rows) {
    if (request->draft.row_bytes > 0 &&
        ts_buffer_append(&request->draft.backlog, features, rows * request->draft.row_bytes) != TS_OK) {
        ts_drafting_fall_back(drafting, request, TS_FALLBACK_ERROR);
    }
}

bool ts_drafting_make_room(const ts_drafting *drafting, ts_request *request) {
    const ts_drafter_kind *kind = kind_of(drafting);
    return !request->draft.active || kind->make_room == NULL || kind->make_room(drafting, request);
}

bool ts_drafting_is_behind(const ts_drafting *drafting, const ts_request *request) {
    return request->draft.active && kind_of(drafting)->is_behind(drafting, request);
}

int ts_drafting_catch_up(const ts_drafting *drafting, ts_request *const *requests, int count) {
    return kind_of(drafting)->catch_up(drafting, requests, count);
}

ts_status ts_drafting_add_trees(const ts_drafting *drafting, ts_request *const *requests, const int *budgets, int count,
                                ts_round_batch *batch) {
    return kind_of(drafting)->add_trees(drafting, requests, budgets, count, batch);
}

ts_status ts_drafting_add_root(ts_request *request, ts_round_batch *batch) {
    return ts_round_batch_add(batch, request,
                              &(ts_draft_tree){1, ts_request_root(request), &(int32_t){-1}, &(double){0}});
}
