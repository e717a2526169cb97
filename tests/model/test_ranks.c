/* A target split over ranks gives the golden tokens, and each rank takes the memory that its plan says. */
#include "tests/model/runner.h"
#include "tests/support/bundle.h"
#include "tests/support/ranks.h"

typedef struct outcome {
    int32_t *tokens; /* [new_tokens] */
    float *logits;   /* [new_tokens, vocabulary] */
    size_t planned_bytes, used_bytes;
    size_t listed_bytes, read_bytes;
} outcome;

typedef struct team {
    const char *path;
    const int32_t *prompt;
    int prompt_tokens, new_tokens, vocabulary;
    outcome members[TS_MAX_RANKS];
} team;

static void decode(const team *all, outcome *self, ts_engine *engine) {
    ts_kv_sequence sequence = {0};
    must(ts_page_pool_reserve(ts_engine_pages(engine), &sequence, all->prompt_tokens + all->new_tokens));
    ts_step_item item = {&sequence, all->prompt, .rows = all->prompt_tokens, .outputs = 1};
    for (int i = 0; i < all->new_tokens; i++) {
        ts_step_result result;
        must(ts_engine_step(engine, &(ts_taps){0}, &item, 1, &result));
        must(ts_engine_read_logits(engine, 0, self->logits + i * all->vocabulary));
        self->tokens[i] = result.path[result.length - 1].next.token;
        item = single_node(&sequence, &self->tokens[i]);
    }
    ts_page_pool_release(ts_engine_pages(engine), &sequence);
}

static void note_progress(void *context, size_t done, size_t total) {
    outcome *self = context;
    self->read_bytes = done;
    self->listed_bytes = total;
}

static void run_rank(void *context, ts_device *device, int rank, int ranks, ts_collective *collective) {
    team *all = context;
    outcome *self = &all->members[rank];
    ts_engine_setup setup = {.limits = test_limits(TS_F32), .ranks = {rank, ranks, collective}};
    ts_memory_plan plan;
    ts_engine *engine = NULL;
    must(ts_checkpoint_open(all->path, &setup.target));
    must(ts_read_ahead_create(note_progress, self, &setup.reading));
    must(ts_engine_plan(&(ts_device_options){.kind = TS_DEVICE_CPU}, &setup, &plan));
    must(ts_engine_create(device, &setup, &engine));
    ts_read_ahead_destroy(setup.reading);
    ts_checkpoint_close(setup.target);
    self->planned_bytes = ts_memory_total_bytes(&plan, setup.limits.cache_tokens);
    self->used_bytes = ts_engine_device_bytes(engine);
    decode(all, self, engine);
    ts_engine_destroy(engine);
}

static void check_split(const char *name, int ranks) {
    name_case("%s on %d ranks", name, ranks);
    bundle source = open_bundle(name);
    ts_kdtr_array golden = field(&source, "golden_logits");
    team all = {
        .path = bundle_path(name),
        .prompt = int_field(&source, "prompt"),

        .prompt_tokens = (int)field(&source, "prompt").count,
        .new_tokens = (int)golden.shape[0],
        .vocabulary = (int)golden.shape[1],
    };
    for (int rank = 0; rank < ranks; rank++) {
        all.members[rank] = (outcome){HOST_ARRAY(int32_t, all.new_tokens), HOST_ARRAY(float, golden.count)};
    }
    run_as_ranks(ranks, run_rank, &all);
    for (const outcome *one = all.members; one < all.members + ranks; one++) {
        expect_same_ints("tokens", one->tokens, int_field(&source, "golden_tokens"), all.new_tokens);
        expect_close("logits", one->logits, golden.data, golden.count, MODEL_TOLERANCE);
        expect_same_bits("logits against rank 0's", one->logits, all.members[0].logits, golden.count);
        /* A plan leaves out only the list of a batch's pages. */
        EXPECT(one->used_bytes - one->planned_bytes < 1000, "%zu bytes, not %zu", one->used_bytes, one->planned_bytes);
        EXPECT_TRUE(one->read_bytes > 0 && one->read_bytes == one->listed_bytes);
    }
}

/* Seven and sixteen ranks outnumber the heads, and the groups of an expert's width. */
static void any_number_of_ranks_gives_the_golden_tokens(void **state) {
    (void)state;
    static const int rank_counts[] = {2, 3, 7, TS_MAX_RANKS};
    for (int i = 0; i < COUNT_OF(rank_counts); i++) {
        check_split("model_yarn_int4.kdtr", rank_counts[i]);
        check_split("model_neox_groups.kdtr", rank_counts[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {HARNESS_TEST(any_number_of_ranks_gives_the_golden_tokens)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
