/* Absorbed MLA over trees: each sequence has its own tree and its own pages, shuffled among the others'. */
#include "cli/bench/cases.h"
#include "cli/bench/drafts.h"
#include "cli/bench/errors.h"
#include "cli/bench/planted.h"
#include "kernels/base/arithmetic.h"
#include "kernels/math/noise.h"
#include "kernels/profile/random.h"

enum {
    KEY_WIDTH = TS_KIMI_CACHE_WIDTH,
    VALUE_WIDTH = 512,
    PAGE_BYTES = sizeof(uint16_t) * TS_PAGE_TOKENS * KEY_WIDTH,
    MOST_SEQUENCES = 16,
    MOST_NODES = 32,
    LONG_PREFIX = 32768,
    MOST_PAGES = MOST_SEQUENCES * (LONG_PREFIX / TS_PAGE_TOKENS + 1),
    CHECKED_HEADS = 4,
};

/* The checked call's tree has keys this many times as large as its prefix's, or a wrong mask would hardly show. */
static const float TREE_KEY_DEVIATION = 4;

static const struct {
    int heads, most_sequences;
    bool has_peers;
} SHARES[] = {{64, MOST_SEQUENCES, true}, {8, MOST_SEQUENCES, true}, {10, 1, false}};
static const int PREFIXES[] = {2048, LONG_PREFIX}; /* whole pages, so a tree lies in one more */
static const int NODES[] = {1, 8, 16, MOST_NODES};

typedef struct series {
    ts_suite *suite;
    int heads, prefix, sequences;
    int pages_each;
    int32_t pages[MOST_PAGES];
    int layers; /* of the cache, which the calls rotate over */
    ts_attention_params params;
} series;

static size_t layer_slots(const series *self) {
    return (size_t)self->sequences * self->pages_each * TS_PAGE_TOKENS;
}

/* In layer 0. */
static ts_view page_of(const series *self, int sequence, int index) {
    return ts_view_from_row(self->params.cache,
                            (size_t)self->pages[sequence * self->pages_each + index] * TS_PAGE_TOKENS);
}

static void shuffle_pages(int32_t *pages, int count) {
    for (int i = 0; i < count; i++) {
        int other = (int)(ts_mix64(i) % (uint64_t)(i + 1));
        pages[i] = pages[other];
        pages[other] = i;
    }
}

static ts_status prepare(series *self) {
    ts_suite *suite = self->suite;
    const int most_rows = MOST_SEQUENCES * MOST_NODES;
    self->pages_each = self->prefix / TS_PAGE_TOKENS + 1;
    self->layers = ts_suite_copies(suite, (double)self->sequences * self->prefix / TS_PAGE_TOKENS * PAGE_BYTES);
    shuffle_pages(self->pages, self->sequences * self->pages_each);
    ts_attention_params *params = &self->params;
    *params =
        (ts_attention_params){.shape = {self->heads, 1, KEY_WIDTH, VALUE_WIDTH, 0}, .scale = 1 / sqrtf(KEY_WIDTH)};
    params->cache = ts_suite_random_view(suite, self->layers * layer_slots(self), KEY_WIDTH, 1);
    params->query = ts_suite_random_view(suite, (size_t)self->sequences * MOST_NODES, self->heads * KEY_WIDTH, 1);
    params->out = ts_arena_view(suite->arena, TS_BF16, (size_t)self->sequences * MOST_NODES, self->heads * VALUE_WIDTH);
    params->scratch_bytes = ts_attention_scratch_bytes(suite->device, &params->shape, most_rows);
    params->scratch = ts_arena_alloc(suite->arena, params->scratch_bytes);
    params->batch.pages = ts_suite_upload(suite, self->pages, sizeof *self->pages * self->sequences * self->pages_each);
    params->batch.rows = ts_arena_alloc(suite->arena, sizeof(ts_row) * most_rows);
    params->batch.mask = ts_arena_alloc(suite->arena, sizeof(uint32_t) * most_rows * TS_MASK_WORDS);
    TS_TRY(ts_device_sync(suite->device));
    for (int sequence = 0; sequence < self->sequences; sequence++) {
        ts_random_fill(suite->device, page_of(self, sequence, self->pages_each - 1), TS_PAGE_TOKENS, KEY_WIDTH, 0,
                       TREE_KEY_DEVIATION * sqrtf(3), sequence);
    }
    return TS_OK;
}

static ts_built_tree tree_of(const series *self, int sequence, int nodes) {
    ts_built_tree tree = ts_plausible_tree(self->suite->reference, nodes, sequence);
    tree.span.prefix = self->prefix;
    return tree;
}

static void lay_out_trees(series *self, int nodes) {
    ts_span spans[MOST_SEQUENCES];
    int32_t tokens[MOST_SEQUENCES * MOST_NODES];
    int32_t parents[MOST_SEQUENCES * MOST_NODES];
    for (int sequence = 0; sequence < self->sequences; sequence++) {
        ts_built_tree tree = tree_of(self, sequence, nodes);
        tree.span.first_row = tree.span.first_output = sequence * nodes;
        tree.span.first_page = sequence * self->pages_each;
        spans[sequence] = tree.span;
        memcpy(tokens + tree.span.first_row, tree.tokens, nodes * sizeof *tokens);
        memcpy(parents + tree.span.first_row, tree.parents, nodes * sizeof *parents);
    }
    ts_batch *batch = &self->params.batch;
    batch->row_count = self->sequences * nodes;
    batch->span_count = self->sequences;
    batch->max_context = self->prefix + nodes;
    batch->spans = ts_suite_upload(self->suite, spans, batch->span_count * sizeof *spans);
    batch->tokens = ts_suite_upload(self->suite, tokens, batch->row_count * sizeof *tokens);
    batch->parents = ts_suite_upload(self->suite, parents, batch->row_count * sizeof *parents);
    ts_op_layout(self->suite->device, batch);
}

static void call_attention(void *context, int index) {
    const series *self = context;
    ts_attention_params params = self->params;
    params.cache = ts_view_from_row(params.cache, index % self->layers * layer_slots(self));
    ts_op_attention(self->suite->device, &params);
}

/* Every row of one sequence, and a few of its heads. */
typedef struct sample {
    int sequence, nodes;
    int heads[CHECKED_HEADS];
} sample;

/* Gives [nodes, CHECKED_HEADS, VALUE_WIDTH] from the CPU, to which the sequence's pages come in order. */
static ts_status attend_on_cpu(const series *self, const sample *chosen, const uint16_t **out) {
    ts_suite *suite = self->suite;
    int nodes = chosen->nodes;
    char *cache = ts_suite_host(suite, (size_t)self->pages_each * PAGE_BYTES);
    int32_t *pages = ts_suite_host(suite, self->pages_each * sizeof *pages);
    for (int page = 0; page < self->pages_each; page++) {
        pages[page] = page;
        ts_device_copy(suite->device, cache + (size_t)page * PAGE_BYTES, page_of(self, chosen->sequence, page).data,
                       PAGE_BYTES);
    }
    uint16_t *query = ts_suite_host(suite, sizeof *query * nodes * CHECKED_HEADS * KEY_WIDTH);
    for (int i = 0; i < nodes * CHECKED_HEADS; i++) {
        ts_view row = ts_view_from_row(self->params.query, chosen->sequence * nodes + i / CHECKED_HEADS);
        ts_view head = ts_view_from_column(row, chosen->heads[i % CHECKED_HEADS] * KEY_WIDTH);
        ts_device_copy(suite->device, query + i * KEY_WIDTH, head.data, sizeof *query * KEY_WIDTH);
    }
    TS_TRY(ts_device_sync(suite->device));

    ts_built_tree tree = tree_of(self, chosen->sequence, nodes);
    ts_row rows[MOST_NODES];
    uint32_t mask[MOST_NODES * TS_MASK_WORDS];
    uint16_t *result = ts_suite_host(suite, sizeof *result * nodes * CHECKED_HEADS * VALUE_WIDTH);
    ts_attention_params params = {
        .out = {result, TS_BF16, CHECKED_HEADS * VALUE_WIDTH},
        .query = {query, TS_BF16, CHECKED_HEADS * KEY_WIDTH},
        .cache = {cache, TS_BF16, KEY_WIDTH},
        .shape = {CHECKED_HEADS, 1, KEY_WIDTH, VALUE_WIDTH, 0},
        .batch = {nodes, 1, self->prefix + nodes, &tree.span, pages, tree.tokens, tree.parents, rows, .mask = mask},
        .scale = self->params.scale};
    ts_op_layout(suite->reference, &params.batch);
    ts_op_attention(suite->reference, &params);
    *out = result;
    return ts_device_sync(suite->reference);
}

static double head_error(const uint16_t *actual, const uint16_t *expected) {
    double squares = 0;
    for (int i = 0; i < VALUE_WIDTH; i++) {
        squares += pow(ts_widen_bf16(expected[i]), 2);
    }
    double typical = sqrt(squares / VALUE_WIDTH);
    double worst = 0;
    for (int i = 0; i < VALUE_WIDTH; i++) {
        worst = ts_worse_error(worst, ts_relative_error(ts_widen_bf16(actual[i]), ts_widen_bf16(expected[i]), typical));
    }
    return worst;
}

static ts_status check(series *self, const sample *chosen, double *error) {
    size_t results = (size_t)self->params.batch.row_count * self->params.out.stride;
    ts_suite_poison(self->suite, self->params.out.data, results * sizeof(uint16_t));
    call_attention(self, 0);
    const uint16_t *actual = ts_suite_fetch(self->suite, self->params.out.data, results * sizeof *actual);
    const uint16_t *expected;
    TS_TRY(attend_on_cpu(self, chosen, &expected));
    *error = ts_unwritten_error(actual, results);
    for (int i = 0; i < chosen->nodes * CHECKED_HEADS; i++) {
        size_t row = chosen->sequence * chosen->nodes + i / CHECKED_HEADS;
        const uint16_t *head = actual + (row * self->heads + chosen->heads[i % CHECKED_HEADS]) * VALUE_WIDTH;
        *error = ts_worse_error(*error, head_error(head, expected + i * VALUE_WIDTH));
    }
    return TS_OK;
}

static ts_status run_series(series *self, ts_score_group group) {
    for (int i = 0; i < TS_COUNT_OF(NODES); i++) {
        int nodes = NODES[i];
        if (!ts_suite_begin(self->suite, "mla/heads%d/prefix%d/batch%d/rows%d", self->heads, self->prefix,
                            self->sequences, nodes)) {
            continue;
        }
        if (self->layers == 0) {
            TS_TRY(prepare(self));
        }
        lay_out_trees(self, nodes);
        sample chosen = {.sequence = (i + 1) * (self->sequences - 1) / TS_COUNT_OF(NODES), .nodes = nodes};
        for (int head = 0; head < CHECKED_HEADS; head++) {
            chosen.heads[head] = ts_sampled(head, CHECKED_HEADS, self->heads, nodes);
        }
        double keys = (double)self->sequences * self->prefix;
        ts_trial trial = {.call = call_attention,
                          .context = self,
                          .score = {.bytes = keys * KEY_WIDTH * sizeof(uint16_t),
                                    .operations = 2 * keys * nodes * self->heads * (KEY_WIDTH + VALUE_WIDTH),
                                    .group = group}};
        trial.calls = ts_suite_calls(self->suite, self->layers, &trial.score);
        TS_TRY(check(self, &chosen, &trial.error));
        TS_TRY(ts_suite_finish(self->suite, &trial));
    }
    return TS_OK;
}

void ts_attention_cases(ts_suite *suite) {
    for (int share = 0; share < TS_COUNT_OF(SHARES); share++) {
        for (int prefix = 0; prefix < TS_COUNT_OF(PREFIXES); prefix++) {
            for (int sequences = 1; sequences <= SHARES[share].most_sequences; sequences *= MOST_SEQUENCES) {
                series self = {suite, SHARES[share].heads, PREFIXES[prefix], .sequences = sequences};
                ts_score_group group = sequences == 1 ? TS_GROUP_ATTENTION_ALONE : TS_GROUP_ATTENTION_BATCHED;
                ts_suite_end_series(suite, run_series(&self, SHARES[share].has_peers ? group : TS_NO_GROUP));
            }
        }
    }
}
