/* The drafter's tree kernels: from a block's logits to its candidates, and from those to a tree. A wrong token or node
 * counts as an error of 1. */
#include "cli/bench/cases.h"
#include "cli/bench/drafts.h"
#include "cli/bench/errors.h"
#include "kernels/math/noise.h"

enum {
    LOGITS = TS_DRAFT_DEPTHS * TS_KIMI_VOCABULARY
};

/* Puts the plausible candidates above the other logits, which then hold about 2% of the probability. */
static const float CANDIDATE_LOGIT = 18;
/* Log-probabilities are float32, so their errors are magnified to suit a limit that is made for BF16. */
static const double LOGPROB_ERROR_GAIN = 100;

static const struct {
    const char *name;
    bool ranks, builds;
} CASES[] = {{"top_k", true, false}, {"build", false, true}, {"top_k_and_build", true, true}};

typedef struct series {
    ts_suite *suite;
    int copies;
    float *logits; /* [copies, LOGITS] */
    ts_candidates *candidates;
    ts_built_tree *tree;
    ts_candidates expected;
    bool ranks, builds; /* of the case in hand */
} series;

static void rank_logits(ts_device *device, ts_candidates *out, const float *logits) {
    ts_op_top_k(device, &(ts_top_k_params){out->tokens, out->logprobs, logits, TS_DRAFT_DEPTHS, TS_KIMI_VOCABULARY,
                                           .k = TS_DRAFT_BUDGET});
}

/* A bell of deviation 2, as the sum of four uniform numbers, under a few likely tokens. */
static void make_logits(float *logits) {
    for (int i = 0; i < LOGITS; i++) {
        uint64_t bits = ts_mix64(i);
        int sum = (int)((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48));
        logits[i] = ((float)sum * 0x1p-16F - 2) * 2 * sqrtf(3);
    }
    ts_candidates likely;
    ts_plausible_candidates(&likely, 0);
    for (int i = 0; i < TS_COUNT_OF(likely.tokens); i++) {
        logits[i / TS_DRAFT_BUDGET * TS_KIMI_VOCABULARY + likely.tokens[i]] = CANDIDATE_LOGIT + likely.logprobs[i];
    }
}

static ts_status prepare(series *self) {
    ts_suite *suite = self->suite;
    const size_t bytes = LOGITS * sizeof(float);
    float *logits = ts_suite_host(suite, bytes);
    make_logits(logits);
    rank_logits(suite->reference, &self->expected, logits);
    TS_TRY(ts_device_sync(suite->reference));

    self->copies = ts_suite_copies(suite, (double)bytes);
    self->logits = ts_arena_alloc(suite->arena, self->copies * bytes);
    self->candidates = ts_arena_alloc(suite->arena, sizeof *self->candidates);
    self->tree = ts_arena_alloc(suite->arena, sizeof *self->tree);
    TS_TRY(ts_device_sync(suite->device));
    for (size_t copy = 0; copy < (size_t)self->copies; copy++) {
        ts_device_copy(suite->device, self->logits + copy * LOGITS, copy == 0 ? logits : self->logits, bytes);
    }
    return TS_OK;
}

/* A tree that fills its room leaves its span as it was, so the build can be repeated. */
static void call_trees(void *context, int index) {
    const series *self = context;
    if (self->ranks) {
        rank_logits(self->suite->device, self->candidates, self->logits + (size_t)(index % self->copies) * LOGITS);
    }
    if (self->builds) {
        ts_build_draft_tree(self->suite->device, self->tree, self->candidates);
    }
}

static double candidates_error(const ts_candidates *actual, const ts_candidates *expected) {
    double worst = 0;
    for (int i = 0; i < TS_COUNT_OF(actual->tokens); i++) {
        worst = ts_worse_error(worst, actual->tokens[i] != expected->tokens[i]);
        worst = ts_worse_error(worst,
                               LOGPROB_ERROR_GAIN * ts_relative_error(actual->logprobs[i], expected->logprobs[i], 1));
    }
    return worst;
}

static double tree_error(const ts_built_tree *actual, const ts_built_tree *expected) {
    bool same = actual->span.rows == expected->span.rows;
    for (int node = 0; node < TS_DRAFT_NODES; node++) {
        same = same && actual->tokens[node] == expected->tokens[node] &&
               actual->parents[node] == expected->parents[node] && actual->scores[node] == expected->scores[node];
    }
    return !same;
}

/* The tree is checked on the candidates that it was built from, since rounding in those may reorder its nodes. */
static ts_status check(series *self, double *error) {
    ts_suite *suite = self->suite;
    ts_built_tree expected_tree = ts_unbuilt_tree(TS_DRAFT_NODES);
    ts_device_copy(suite->device, self->tree, &expected_tree, sizeof expected_tree);
    if (self->ranks) {
        ts_suite_poison(suite, self->candidates, sizeof *self->candidates);
    } else {
        ts_device_copy(suite->device, self->candidates, &self->expected, sizeof self->expected);
    }
    call_trees(self, 0);
    const ts_candidates *candidates = ts_suite_fetch(suite, self->candidates, sizeof *candidates);
    const ts_built_tree *tree = ts_suite_fetch(suite, self->tree, sizeof *tree);
    TS_TRY(ts_device_sync(suite->device));
    *error = candidates_error(candidates, &self->expected);
    if (self->builds) {
        ts_build_draft_tree(suite->reference, &expected_tree, candidates);
        *error = ts_worse_error(*error, tree_error(tree, &expected_tree));
    }
    return ts_device_sync(suite->reference);
}

static ts_status run_series(series *self) {
    for (int i = 0; i < TS_COUNT_OF(CASES); i++) {
        if (!ts_suite_begin(self->suite, "tree/%s", CASES[i].name)) {
            continue;
        }
        if (self->copies == 0) {
            TS_TRY(prepare(self));
        }
        self->ranks = CASES[i].ranks;
        self->builds = CASES[i].builds;
        ts_trial trial = {.call = call_trees, .context = self, .score.bytes = self->ranks ? LOGITS * sizeof(float) : 0};
        trial.calls = ts_suite_calls(self->suite, self->copies, &trial.score);
        TS_TRY(check(self, &trial.error));
        TS_TRY(ts_suite_finish(self->suite, &trial));
    }
    return TS_OK;
}

void ts_tree_cases(ts_suite *suite) {
    ts_suite_end_series(suite, run_series(&(series){.suite = suite}));
}
