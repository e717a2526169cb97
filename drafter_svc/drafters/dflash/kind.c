/* DFlash as a kind of drafter: the requests' pages in its cache, and the features that fill them.
 *
 * Features wait in host memory until a tree needs them. So a round that is not drafted for costs the device nothing.
 */
#include "common/base/log.h"
#include "drafter_svc/drafters/drafter.h"
#include "kernels/base/arithmetic.h"

enum {
    MAX_BACKLOG_BYTES = 2 << 20,
    WORTH_CACHING_TOKENS = 4 * TS_PAGE_TOKENS,
};

static ts_page_pool *pool_of(const ts_drafting *drafting) {
    return ts_dflash_pages(drafting->models->dflash);
}

static int longest_path(const ts_drafting *drafting) {
    return drafting->models->draft.block;
}

static void stop(const ts_drafting *drafting, ts_request *request) {
    ts_page_pool_release(pool_of(drafting), &request->draft.cache);
}

static bool make_room(const ts_drafting *drafting, ts_request *request) {
    const ts_dflash_config *config = &drafting->models->draft;
    int needed = ts_request_context(request) + config->block;
    if (needed > ts_min(config->max_context, ts_page_pool_total_tokens(pool_of(drafting)))) {
        ts_drafting_fall_back(drafting, request, TS_FALLBACK_CONTEXT);
    } else if (ts_page_pool_reserve(pool_of(drafting), &request->draft.cache, needed) != TS_OK) {
        /* Waiting for the drafter's cache would be slower than plain decoding. */
        if (request->budget != TS_AUTO_BUDGET) {
            return false;
        }
        ts_drafting_fall_back(drafting, request, TS_FALLBACK_DRAFT_CACHE);
    }
    return true;
}

static bool start(const ts_drafting *drafting, ts_request *request, const ts_welcome *welcome) {
    ts_draft_state *draft = &request->draft;
    *draft = (ts_draft_state){.active = true,
                              .row_bytes = welcome->feature_width * ts_dtype_size(welcome->feature_dtype),
                              .dtype = welcome->feature_dtype,
                              .projected = welcome->projected};
    ts_page_pool_attach(pool_of(drafting), &draft->cache, request->tokens.data, ts_request_context(request));
    if (!make_room(drafting, request)) {
        ts_drafting_stop(drafting, request);
        return false;
    }
    ts_metric_add(ts_metrics()->cache.queries, draft->active ? ts_request_context(request) : 0);
    ts_metric_add(ts_metrics()->cache.hits, draft->cache.length);
    return true;
}

static int backlog_rows(const ts_request *request) {
    return request->draft.active ? (int)(request->draft.backlog.bytes / request->draft.row_bytes) : 0;
}

static bool is_behind(const ts_drafting *drafting, const ts_request *request) {
    bool is_at_an_end = request->placement.rounds == 0 || request->placement.asleep || request->client == NULL;
    return request->draft.backlog.bytes >= MAX_BACKLOG_BYTES ||
           (drafting->caches_prefixes && is_at_an_end && backlog_rows(request) >= WORTH_CACHING_TOKENS);
}

static void give_up(const ts_drafting *drafting, ts_request *const *requests, int count) {
    ts_log_error("drafting failed, so %d requests go on plainly: %s", count, ts_error_message());
    for (int i = 0; i < count; i++) {
        ts_drafting_fall_back(drafting, requests[i], TS_FALLBACK_ERROR);
    }
}

static void extend(const ts_drafting *drafting, ts_request *const *requests, int count) {
    ts_context_item items[TS_DRAFT_CALL_SEQUENCES] = {0};
    for (int i = 0; i < count; i++) {
        ts_draft_state *draft = &requests[i]->draft;
        items[i] = (ts_context_item){&draft->cache, draft->backlog.data, draft->dtype, backlog_rows(requests[i]),
                                     draft->projected};
    }
    if (ts_dflash_extend(drafting->models->dflash, items, count) != TS_OK) {
        give_up(drafting, requests, count);
        return;
    }
    for (int i = 0; i < count; i++) {
        ts_draft_state *draft = &requests[i]->draft;
        draft->backlog.bytes = 0;
        if (draft->backlog.capacity >= MAX_BACKLOG_BYTES) {
            ts_buffer_free(&draft->backlog);
        }
        if (drafting->caches_prefixes) {
            ts_page_pool_publish(pool_of(drafting), &draft->cache, requests[i]->tokens.data);
        }
    }
}

static int catch_up(const ts_drafting *drafting, ts_request *const *requests, int count) {
    ts_request *call[TS_DRAFT_CALL_SEQUENCES];
    int taken = 0;
    int most_rows = 0;
    for (int i = 0; i < count; i++) {
        int rows = backlog_rows(requests[i]);
        if (rows == 0 || ts_page_pool_reserve(pool_of(drafting), &requests[i]->draft.cache,
                                              requests[i]->draft.cache.length + rows) != TS_OK) {
            continue;
        }
        if (taken == TS_DRAFT_CALL_SEQUENCES ||
            (taken > 0 && call[0]->draft.projected != requests[i]->draft.projected)) {
            extend(drafting, call, taken);
            taken = 0;
        }
        call[taken++] = requests[i];
        most_rows = ts_max(most_rows, rows);
    }
    if (taken > 0) {
        extend(drafting, call, taken);
    }
    return most_rows;
}

/* At most TS_DRAFT_CALL_SEQUENCES. */
static ts_status add_drafts(const ts_drafting *drafting, ts_request *const *requests, const int *budgets, int count,
                            ts_round_batch *batch) {
    ts_draft_item items[TS_DRAFT_CALL_SEQUENCES];
    int active = 0;
    for (int i = 0; i < count; i++) {
        ts_request *request = requests[i];
        if (request->draft.active) {
            items[active++] = (ts_draft_item){.sequence = &request->draft.cache,
                                              .anchor = *ts_request_root(request),
                                              .budget = budgets[i],
                                              .sampling = request->sampling};
            items[active - 1].sampling.temperature = drafting->uses_noise ? request->sampling.temperature : 0;
        }
    }
    ts_draft_tree trees[TS_DRAFT_CALL_SEQUENCES];
    if (active > 0 && ts_dflash_draft(drafting->models->dflash, items, active, trees) != TS_OK) {
        give_up(drafting, requests, count);
    }
    const ts_draft_tree *next = trees;
    for (int i = 0; i < count; i++) {
        TS_TRY(requests[i]->draft.active ? ts_round_batch_add(batch, requests[i], next++)
                                         : ts_drafting_add_root(requests[i], batch));
    }
    return TS_OK;
}

static ts_status add_trees(const ts_drafting *drafting, ts_request *const *requests, const int *budgets, int count,
                           ts_round_batch *batch) {
    for (int first = 0; first < count; first += TS_DRAFT_CALL_SEQUENCES) {
        TS_TRY(add_drafts(drafting, requests + first, budgets + first, ts_min(count - first, TS_DRAFT_CALL_SEQUENCES),
                          batch));
    }
    return TS_OK;
}

const ts_drafter_kind TS_DFLASH_DRAFTER = {.longest_path = longest_path,
                                           .pages = pool_of,
                                           .start = start,
                                           .stop = stop,
                                           .make_room = make_room,
                                           .is_behind = is_behind,
                                           .catch_up = catch_up,
                                           .add_trees = add_trees};
