#include "drafter_svc/drafting.h"

#include "common/base/log.h"
#include "kernels/arithmetic.h"

/* The requests of one call to the draft model. */
typedef struct group {
    int count;
    ts_request *requests[TS_DRAFT_CALL_SEQUENCES];
} group;

bool ts_drafting_start(const ts_models *models, ts_request *request) {
    if (request->budget == 0) {
        return true;
    }
    ts_page_pool *pool = ts_dflash_pages(models->dflash);
    int most = ts_min(models->draft.max_context, ts_page_pool_total_tokens(pool));
    int room = ts_min(request->max_length + models->draft.block, most);
    if (request->prompt_length + models->draft.block > room) {
        return true;
    }
    if (ts_page_pool_reserve(pool, &request->draft_cache, room) != TS_OK) {
        return false;
    }
    request->draft_room = room;
    return true;
}

void ts_drafting_stop(const ts_models *models, ts_request *request) {
    if (request->draft_room > 0) {
        ts_page_pool_release(ts_dflash_pages(models->dflash), &request->draft_cache);
        request->draft_room = 0;
    }
}

static void give_up(const ts_models *models, const group *failed) {
    ts_log_error("drafting failed, so %d requests go on plainly: %s", failed->count, ts_error_message());
    for (int i = 0; i < failed->count; i++) {
        ts_drafting_stop(models, failed->requests[i]);
    }
}

void ts_drafting_extend(const ts_models *models, ts_request *const *requests, const ts_path *paths, int count,
                        const ts_welcome *welcome) {
    for (int next = 0; next < count;) {
        group call = {0};
        ts_context_item items[TS_DRAFT_CALL_SEQUENCES];
        for (; next < count && call.count < TS_DRAFT_CALL_SEQUENCES; next++) {
            ts_request *request = requests[next];
            if (!ts_request_wants_tokens(request) || request->length + models->draft.block > request->draft_room) {
                ts_drafting_stop(models, request);
            }
            if (request->draft_room > 0) {
                items[call.count] = (ts_context_item){&request->draft_cache, paths[next].features,
                                                      welcome->feature_dtype, paths[next].length, welcome->projected};
                call.requests[call.count++] = request;
            }
        }
        if (call.count > 0 && ts_dflash_extend(models->dflash, items, call.count) != TS_OK) {
            give_up(models, &call);
        }
    }
}

int ts_drafting_budget(const ts_request *request) {
    /* The reservation falls short of a whole tree only at the end of the verifier's context. */
    return request->draft_room > 0 ? ts_min(request->budget, request->reserved - request->length - 1) : 0;
}

static ts_status add_root(ts_round_batch *batch, ts_request *request) {
    const int32_t no_parent = -1;
    return ts_round_batch_add(batch, request,
                              &(ts_draft_tree){.nodes = 1, .tokens = &request->root, .parents = &no_parent});
}

static ts_status add_drafts(const ts_models *models, const group *call, ts_round_batch *batch) {
    ts_draft_item items[TS_DRAFT_CALL_SEQUENCES];
    for (int i = 0; i < call->count; i++) {
        ts_request *request = call->requests[i];
        items[i] = (ts_draft_item){&request->draft_cache, request->root, ts_drafting_budget(request)};
    }
    ts_draft_tree trees[TS_DRAFT_CALL_SEQUENCES];
    bool drafted = ts_dflash_draft(models->dflash, items, call->count, trees) == TS_OK;
    if (!drafted) {
        give_up(models, call);
    }
    for (int i = 0; i < call->count; i++) {
        TS_TRY(drafted ? ts_round_batch_add(batch, call->requests[i], &trees[i]) : add_root(batch, call->requests[i]));
    }
    return TS_OK;
}

ts_status ts_drafting_add_trees(const ts_models *models, ts_request *const *requests, int count,
                                ts_round_batch *batch) {
    for (int next = 0; next < count;) {
        group call = {0};
        for (; next < count && call.count < TS_DRAFT_CALL_SEQUENCES; next++) {
            if (ts_drafting_budget(requests[next]) > 0) {
                call.requests[call.count++] = requests[next];
            } else {
                TS_TRY(add_root(batch, requests[next]));
            }
        }
        if (call.count > 0) {
            TS_TRY(add_drafts(models, &call, batch));
        }
    }
    return TS_OK;
}
