/* `--drafter lookup` as a kind of drafter. A request's index is made from its tokens alone, so it needs nothing from a
 * verifier, and one that was preempted or moved simply gets a new one. */
#include "drafter_svc/drafters/drafter.h"
#include "drafter_svc/drafters/lookup/lookup.h"
#include "kernels/base/arithmetic.h"

enum {
    EXPECTED_OUTPUT_TOKENS = 8192, /* at most; few outputs reach a higher limit */
    /* A long prompt is indexed in pieces, mostly while the verifier reads it, so that it holds no round up. */
    PIECE_TOKENS = 8192,
};

static int longest_path(const ts_drafting *drafting) {
    (void)drafting;
    return TS_MAX_TREE_NODES;
}

static int token_count(const ts_request *request) {
    return (int)(request->tokens.bytes / sizeof(int32_t));
}

static bool start(const ts_drafting *drafting, ts_request *request, const ts_welcome *welcome) {
    (void)welcome;
    request->draft = (ts_draft_state){.active = true};
    int expected = ts_min(request->max_length, token_count(request) + EXPECTED_OUTPUT_TOKENS);
    if (ts_lookup_create(expected, &request->draft.lookup) != TS_OK) {
        ts_drafting_fall_back(drafting, request, TS_FALLBACK_ERROR);
    }
    return true;
}

static void stop(const ts_drafting *drafting, ts_request *request) {
    (void)drafting;
    ts_lookup_destroy(request->draft.lookup);
}

static int unindexed(const ts_request *request) {
    return request->draft.active ? token_count(request) - ts_lookup_indexed(request->draft.lookup) : 0;
}

static bool is_behind(const ts_drafting *drafting, const ts_request *request) {
    (void)drafting;
    return request->phase == TS_REQUEST_PREFILLING && unindexed(request) > 0;
}

static int catch_up(const ts_drafting *drafting, ts_request *const *requests, int count) {
    int most_tokens = 0;
    for (int i = 0; i < count; i++) {
        ts_lookup *lookup = requests[i]->draft.lookup;
        int tokens = ts_min(unindexed(requests[i]), PIECE_TOKENS);
        if (tokens > 0 &&
            ts_lookup_extend(lookup, requests[i]->tokens.data, ts_lookup_indexed(lookup) + tokens) != TS_OK) {
            ts_drafting_fall_back(drafting, requests[i], TS_FALLBACK_ERROR);
        }
        most_tokens = ts_max(most_tokens, tokens);
    }
    return most_tokens;
}

static ts_status add_tree(ts_request *request, int budget, ts_round_batch *batch) {
    int32_t tokens[TS_MAX_TREE_NODES];
    int32_t parents[TS_MAX_TREE_NODES];
    double scores[TS_MAX_TREE_NODES];
    /* The target adds a token of its own to any path. */
    ts_lookup_tree tree = {budget + 1, request->max_length - token_count(request) - 1, tokens, parents, scores};
    int nodes = ts_lookup_draft(request->draft.lookup, request->tokens.data, token_count(request), &tree);
    return ts_round_batch_add(batch, request, &(ts_draft_tree){nodes, tokens, parents, scores});
}

static ts_status add_trees(const ts_drafting *drafting, ts_request *const *requests, const int *budgets, int count,
                           ts_round_batch *batch) {
    (void)drafting;
    for (int i = 0; i < count; i++) {
        TS_TRY(requests[i]->draft.active ? add_tree(requests[i], budgets[i], batch)
                                         : ts_drafting_add_root(requests[i], batch));
    }
    return TS_OK;
}

const ts_drafter_kind TS_LOOKUP_DRAFTER = {.is_free = true,
                                           .longest_path = longest_path,
                                           .start = start,
                                           .stop = stop,
                                           .is_behind = is_behind,
                                           .catch_up = catch_up,
                                           .add_trees = add_trees};
