/* The verifier's tree kernels: accepting a path, and moving its cache rows. What they read has just been written in a
 * real step, so it is not rotated. Any wrong result counts as an error of 1. */
#include "cli/bench/cases.h"
#include "cli/bench/drafts.h"

#include <string.h>

enum {
    LAYERS = 61,
    PREFIX = 60, /* so that the path crosses a page's end */
    SLOTS = 2 * TS_PAGE_TOKENS,
    ROW_BYTES = sizeof(uint16_t) * TS_KIMI_CACHE_WIDTH,
};

static const int32_t PAGES[SLOTS / TS_PAGE_TOKENS] = {1, 0};

typedef struct accepted_path {
    int32_t length;
    ts_accepted steps[TS_DRAFT_NODES];
} accepted_path;

/* One sequence's round, in one block that the host and the device each have a copy of. */
typedef struct round_data {
    ts_built_tree tree;
    int32_t pages[TS_COUNT_OF(PAGES)];
    ts_choice choices[TS_DRAFT_NODES];
    accepted_path path;
} round_data;

typedef struct path_case {
    ts_suite *suite;
    round_data expected;
    round_data *on_device;
    ts_view cache;
} path_case;

static int depth_of(const ts_built_tree *tree, int node) {
    return node == 0 ? 0 : 1 + depth_of(tree, tree->parents[node]);
}

/* The target's choices lead to the deepest node, and no node holds any other choice. */
static round_data make_round(ts_device *cpu) {
    round_data made = {.tree = ts_plausible_tree(cpu, TS_DRAFT_NODES, 0)};
    made.tree.span.prefix = PREFIX;
    memcpy(made.pages, PAGES, sizeof PAGES);
    int deepest = 0;
    for (int node = 0; node < TS_DRAFT_NODES; node++) {
        made.choices[node] = (ts_choice){.token = TS_KIMI_VOCABULARY, .logprob = -(float)node};
        deepest = depth_of(&made.tree, node) >= depth_of(&made.tree, deepest) ? node : deepest;
    }
    made.path.length = depth_of(&made.tree, deepest) + 1;
    for (int node = deepest, step = made.path.length - 1; step >= 0; node = made.tree.parents[node], step--) {
        made.path.steps[step] = (ts_accepted){node, made.choices[node]};
        if (step > 0) {
            made.choices[made.tree.parents[node]].token = made.tree.tokens[node];
        }
    }
    return made;
}

static ts_status prepare(path_case *self) {
    self->expected = make_round(self->suite->reference);
    self->on_device = ts_suite_upload(self->suite, &self->expected, sizeof self->expected);
    return ts_device_sync(self->suite->device);
}

static ts_batch batch_of(const round_data *data) {
    return (ts_batch){.row_count = TS_DRAFT_NODES,
                      .span_count = 1,
                      .max_context = SLOTS,
                      .spans = &data->tree.span,
                      .pages = data->pages,
                      .tokens = data->tree.tokens,
                      .parents = data->tree.parents};
}

static ts_paths paths_of(round_data *data) {
    return (ts_paths){&data->path.length, data->path.steps};
}

static ts_status finish(path_case *self, void (*call)(void *, int), bool correct) {
    ts_trial trial = {.error = !correct, .call = call, .context = self};
    trial.calls = ts_suite_calls(self->suite, 1, &trial.score);
    return ts_suite_finish(self->suite, &trial);
}

static void call_accept(void *context, int index) {
    (void)index;
    const path_case *self = context;
    ts_op_accept(self->suite->device, &(ts_accept_params){paths_of(self->on_device), self->on_device->choices,
                                                          .batch = batch_of(self->on_device)});
}

static ts_status run_accept(path_case *self) {
    TS_TRY(prepare(self));
    ts_suite_poison(self->suite, &self->on_device->path, sizeof(accepted_path));
    call_accept(self, 0);
    const accepted_path *actual = ts_suite_fetch(self->suite, &self->on_device->path, sizeof *actual);
    TS_TRY(ts_device_sync(self->suite->device));
    const accepted_path *expected = &self->expected.path;
    return finish(self, call_accept,
                  actual->length == expected->length &&
                      memcmp(actual->steps, expected->steps, expected->length * sizeof *expected->steps) == 0);
}

static void call_compact(void *context, int index) {
    (void)index;
    const path_case *self = context;
    ts_op_compact(self->suite->device, &(ts_compact_params){self->cache, LAYERS, SLOTS, paths_of(self->on_device),
                                                            batch_of(self->on_device)});
}

static char *row_of(char *cache, int layer, int node) {
    int index = PREFIX + node;
    int slot = PAGES[index / TS_PAGE_TOKENS] * TS_PAGE_TOKENS + index % TS_PAGE_TOKENS;
    return cache + (size_t)(layer * SLOTS + slot) * ROW_BYTES;
}

static ts_status run_compact(path_case *self) {
    const size_t bytes = (size_t)LAYERS * SLOTS * ROW_BYTES;
    self->cache = ts_suite_random_view(self->suite, LAYERS * SLOTS, TS_KIMI_CACHE_WIDTH, 1);
    TS_TRY(prepare(self));
    char *expected = ts_suite_fetch(self->suite, self->cache.data, bytes);
    call_compact(self, 0);
    const char *actual = ts_suite_fetch(self->suite, self->cache.data, bytes);
    TS_TRY(ts_device_sync(self->suite->device));
    const accepted_path *path = &self->expected.path;
    for (int layer = 0; layer < LAYERS; layer++) {
        for (int step = 0; step < path->length; step++) {
            memmove(row_of(expected, layer, step), row_of(expected, layer, path->steps[step].node), ROW_BYTES);
        }
    }
    return finish(self, call_compact, memcmp(actual, expected, bytes) == 0);
}

void ts_path_cases(ts_suite *suite) {
    if (ts_suite_begin(suite, "tree/accept")) {
        ts_suite_end_series(suite, run_accept(&(path_case){.suite = suite}));
    }
    if (ts_suite_begin(suite, "tree/compact")) {
        ts_suite_end_series(suite, run_compact(&(path_case){.suite = suite}));
    }
}
