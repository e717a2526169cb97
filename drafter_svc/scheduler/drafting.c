#include "drafter_svc/scheduler/drafting.h"

#include "common/base/log.h"
#include "drafter_svc/metrics.h"
#include "kernels/base/arithmetic.h"
#include "kernels/base/host.h"

#include <math.h>

enum {
    MOST_GUIDE_THREADS = 16
};

ts_status ts_drafting_open(ts_drafting *drafting) {
    TS_TRY(ts_drafting_is_cheap(drafting) ? TS_OK : ts_merger_create(&drafting->merger));
    return ts_threads_create(ts_min(ts_host_processors(), MOST_GUIDE_THREADS), &drafting->guide_threads);
}

void ts_drafting_close(ts_drafting *drafting) {
    ts_merger_destroy(drafting->merger);
    if (drafting->guide_threads != NULL) {
        ts_threads_destroy(drafting->guide_threads);
    }
}

static bool merges_now(const ts_request *request) {
    return request->copies != NULL && !request->placement.lacks_room_to_merge;
}

int ts_drafting_longest_path_of(const ts_drafting *drafting, const ts_request *request) {
    int own = ts_drafting_longest_path(drafting);
    return request->guide != NULL ? TS_MAX_TREE_NODES
           : merges_now(request)  ? ts_max(own, 1 + TS_MAX_COPIED_NODES)
                                  : own;
}

int ts_drafting_stop(const ts_drafting *drafting, ts_request *request) {
    ts_merger_close(drafting->merger, request->copies);
    request->copies = NULL;
    ts_draft_seq *seq = request->draft;
    request->draft = NULL;
    return seq != NULL ? drafting->drafter->kind->close(drafting->drafter, seq) : 0;
}

static void fall_back(const ts_drafting *drafting, ts_request *request, ts_fallback reason) {
    ts_metric_add(ts_metrics()->fallbacks[reason], request->draft != NULL);
    ts_drafting_stop(drafting, request);
}

static void give_up(const ts_drafting *drafting, ts_request *const *requests, int count) {
    ts_log_error("drafting failed, so %d requests go on plainly: %s", count, ts_error_message());
    for (int i = 0; i < count; i++) {
        fall_back(drafting, requests[i], TS_FALLBACK_ERROR);
    }
}

bool ts_drafting_make_room(const ts_drafting *drafting, ts_request *request) {
    ts_drafter *drafter = drafting->drafter;
    if (request->draft == NULL || drafter->kind->reserve == NULL) {
        return true;
    }
    ts_status status = drafter->kind->reserve(drafter, request->draft, ts_request_context(request));
    if (status == TS_EXHAUSTED && request->budget != TS_AUTO_BUDGET) {
        return false;
    }
    if (status != TS_OK) {
        /* Under `auto`, waiting for the drafter's cache would be slower than plain decoding. */
        fall_back(drafting, request, status == TS_EXHAUSTED ? TS_FALLBACK_DRAFT_CACHE : TS_FALLBACK_CONTEXT);
    }
    return true;
}

bool ts_drafting_start(const ts_drafting *drafting, ts_request *request, const ts_welcome *welcome, int *cached) {
    ts_drafter *drafter = drafting->drafter;
    *cached = 0;
    if (request->budget == 0) {
        return true;
    }
    size_t row_bytes = welcome->feature_width * ts_dtype_size(welcome->feature_dtype);
    ts_draft_seq form = {&request->tokens,
                         request->max_length,
                         {welcome->feature_dtype, row_bytes, welcome->projected},
                         request->cache_salt};
    int context = ts_request_context(request);
    int found;
    if (drafter->kind->open(drafter, &form, context, &request->draft, &found) != TS_OK) {
        ts_metric_add(ts_metrics()->fallbacks[TS_FALLBACK_ERROR], 1);
        return true;
    }
    if (!ts_drafting_make_room(drafting, request)) {
        ts_drafting_stop(drafting, request);
        return false;
    }
    bool merges = request->budget == TS_AUTO_BUDGET ? drafting->merges_automatic : drafting->merges_fixed;
    if (request->draft != NULL && drafting->merger != NULL && merges) {
        request->copies = ts_merger_open(drafting->merger, &form);
    }
    if (request->draft != NULL && drafter->pages != NULL) {
        *cached = found;
        ts_metric_add(ts_metrics()->draft_cache.queries, context);
        ts_metric_add(ts_metrics()->draft_cache.hits, found);
    }
    return true;
}

void ts_drafting_keep(const ts_drafting *drafting, ts_request *request, const void *features, int rows) {
    ts_draft_seq *seq = request->draft;
    if (seq != NULL && seq->features.row_bytes > 0 &&
        drafting->drafter->kind->append(drafting->drafter, seq, features, rows) != TS_OK) {
        fall_back(drafting, request, TS_FALLBACK_ERROR);
    }
}

static ts_draft_moment moment_of(const ts_request *request) {
    if (request->phase == TS_REQUEST_PREFILLING) {
        return TS_DRAFT_IN_PROMPT;
    }
    bool is_at_an_end = request->placement.rounds == 0 || request->placement.asleep || request->client == NULL;
    return is_at_an_end ? TS_DRAFT_AT_AN_END : TS_DRAFT_IN_OUTPUT;
}

bool ts_drafting_is_behind(const ts_drafting *drafting, const ts_request *request) {
    return request->draft != NULL &&
           drafting->drafter->kind->is_behind(drafting->drafter, request->draft, moment_of(request));
}

/* For at most TS_DRAFT_CALL_SEQUENCES requests, of which some may have fallen back. */
static int flush(const ts_drafting *drafting, ts_request *const *requests, int count) {
    ts_draft_seq *seqs[TS_DRAFT_CALL_SEQUENCES];
    int active = 0;
    for (int i = 0; i < count; i++) {
        if (requests[i]->draft != NULL) {
            seqs[active++] = requests[i]->draft;
        }
    }
    int most_tokens = 0;
    if (active > 0 && drafting->drafter->kind->flush(drafting->drafter, seqs, active, &most_tokens) != TS_OK) {
        give_up(drafting, requests, count);
    }
    return most_tokens;
}

int ts_drafting_catch_up(const ts_drafting *drafting, ts_request *const *requests, int count) {
    int most_tokens = 0;
    for (int first = 0; first < count; first += TS_DRAFT_CALL_SEQUENCES) {
        int tokens = flush(drafting, requests + first, ts_min(count - first, TS_DRAFT_CALL_SEQUENCES));
        most_tokens = ts_max(most_tokens, tokens);
    }
    return most_tokens;
}

/* The trees that guides are to improve. */
typedef struct guided_trees {
    int count;
    ts_guide *guides[TS_DRAFT_CALL_SEQUENCES];
    int budgets[TS_DRAFT_CALL_SEQUENCES];
    ts_draft_tree *trees[TS_DRAFT_CALL_SEQUENCES];
} guided_trees;

static void improve_tree(const void *context, int index) {
    const guided_trees *guided = context;
    ts_guide_improve(guided->guides[index], guided->budgets[index], guided->trees[index]);
}

/* Here and below, there is a query and a tree for each request that has not fallen back. */
static void merge_copies(const ts_drafting *drafting, ts_request *const *requests, const ts_draft_query *queries,
                         int count, ts_draft_tree *trees) {
    for (int i = 0, slot = 0; i < count; slot += requests[i++]->draft != NULL) {
        if (merges_now(requests[i])) {
            ts_merger_improve(drafting->merger, requests[i]->copies, &queries[slot], slot, &trees[slot]);
        }
    }
}

static void improve_trees(const ts_drafting *drafting, ts_request *const *requests, const int *budgets, int count,
                          ts_draft_tree *trees) {
    guided_trees guided;
    guided.count = 0;
    for (int i = 0; i < count; trees += requests[i++]->draft != NULL) {
        if (requests[i]->draft != NULL && requests[i]->guide != NULL) {
            guided.guides[guided.count] = requests[i]->guide;
            guided.budgets[guided.count] = budgets[i];
            guided.trees[guided.count++] = trees;
        }
    }
    ts_threads_run(drafting->guide_threads, guided.count, INFINITY, improve_tree, &guided);
}

/* For at most TS_DRAFT_CALL_SEQUENCES requests. */
static ts_status propose(const ts_drafting *drafting, ts_request *const *requests, const int *budgets, int count,
                         const ts_depth_rule *rule, ts_round_batch *batch) {
    ts_draft_query queries[TS_DRAFT_CALL_SEQUENCES];
    int active = 0;
    for (int i = 0; i < count; i++) {
        if (requests[i]->draft != NULL) {
            ts_draft_query *query = &queries[active++];
            *query = (ts_draft_query){requests[i]->draft, ts_guide_draft_budget(requests[i]->guide, budgets[i]),
                                      requests[i]->sampling};
            query->sampling.temperature = drafting->uses_noise ? query->sampling.temperature : 0;
        }
    }
    ts_draft_tree trees[TS_DRAFT_CALL_SEQUENCES];
    if (active > 0 && drafting->drafter->kind->propose(drafting->drafter, queries, active, rule, trees) != TS_OK) {
        give_up(drafting, requests, count);
    }
    merge_copies(drafting, requests, queries, count, trees);
    improve_trees(drafting, requests, budgets, count, trees);
    const ts_draft_tree *next = trees;
    for (int i = 0; i < count; i++) {
        TS_TRY(requests[i]->draft != NULL ? ts_round_batch_add(batch, requests[i], next++)
                                          : ts_drafting_add_root(requests[i], batch));
    }
    return TS_OK;
}

ts_status ts_drafting_add_trees(const ts_drafting *drafting, ts_request *const *requests, const int *budgets, int count,
                                const ts_depth_rule *rule, ts_round_batch *batch) {
    for (int first = 0; first < count; first += TS_DRAFT_CALL_SEQUENCES) {
        TS_TRY(propose(drafting, requests + first, budgets + first, ts_min(count - first, TS_DRAFT_CALL_SEQUENCES),
                       rule, batch));
    }
    return TS_OK;
}

ts_status ts_drafting_add_root(ts_request *request, ts_round_batch *batch) {
    return ts_round_batch_add(batch, request,
                              &(ts_draft_tree){1, ts_request_root(request), &(int32_t){-1}, &(double){0}});
}
