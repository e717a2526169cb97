/* Each architecture and weight format against the references' logits: on one device, and split over CPU ranks. */
#include "common/decoder/gqa.h"
#include "tests/model/runner.h"
#include "tests/support/bundle.h"
#include "tests/support/ranks.h"

#include <math.h>
#include <string.h>

static const char *folder_of(const bundle *source) {
    return bundle_path(format_text("targets/%s", source->prefix));
}

/* In BF16 a quarter of the rows may stray, since rounding sends some tokens to other experts. */
static void logits_match_the_reference(void **state) {
    (void)state;
    for (ts_dtype dtype = TS_F32; dtype <= TS_BF16; dtype++) {
        for (bundle cases = open_bundle("targets.kdtr"); next_case(&cases);) {
            name_case("%s in %s", cases.prefix, ts_dtype_name(dtype));
            test_engine model = open_engine(folder_of(&cases), dtype);
            int rows = (int)field(&cases, "tokens").count;
            ts_step_item item = {new_sequence(ts_engine_pages(model.engine)), int_field(&cases, "tokens"), .rows = rows,
                                 .outputs = rows};
            ts_device_info before = *ts_device_describe(test_device());
            expect_rows("logits", &model, run_step(&model, &item, 1)->logits, float_field(&cases, "logits"), rows,
                        model.config->vocabulary, rows / 4);
            expect_kernels_since(&before, dtype == TS_BF16 && strncmp(cases.prefix, "odd", 3) != 0);
        }
    }
}

/* E4M3 has five bits fewer than BF16. An error of layout or scale would be as large as the logits themselves. */
static void an_fp8_cache_moves_the_logits_a_little(void **state) {
    (void)state;
    ts_model_limits limits = test_limits(TS_F32);
    limits.fp8_cache = true;
    for (bundle cases = open_bundle("targets.kdtr"); next_case(&cases);) {
        name_case("%s", cases.prefix);
        test_engine model = load_engine(open_checkpoint(folder_of(&cases)), limits);
        int half = (int)field(&cases, "tokens").count / 2;
        const int32_t *tokens = int_field(&cases, "tokens");
        ts_step_item item = {prefilled(&model, tokens, half), tokens + half, .rows = half, .outputs = half};
        const float *actual = run_step(&model, &item, 1)->logits;
        const float *expected = float_field(&cases, "logits") + half * model.config->vocabulary;
        double error = 0;
        double length = 0;
        for (int i = 0; i < half * model.config->vocabulary; i++) {
            error += pow(actual[i] - expected[i], 2);
            length += pow(expected[i], 2);
        }
        double fraction = sqrt(error / length);
        EXPECT(fraction > 1e-3 && fraction < 0.15, "the logits are off by %.4f of their length", fraction);
    }
}

static size_t planned_weight_bytes(ts_status (*open)(const char *, ts_checkpoint **), const char *path,
                                   ts_dtype dtype) {
    ts_engine_setup setup = {.limits = test_limits(dtype), .ranks = {1, 2}};
    ts_memory_plan plan = {0};
    EXPECT_OK(open(path, &setup.target));
    ts_status status = ts_engine_plan(&(ts_device_options){.kind = TS_DEVICE_CUDA}, &setup, &plan);
    ts_checkpoint_close(setup.target);
    EXPECT_OK(status);
    return plan.weight_bytes;
}

static void a_config_alone_gives_the_plan_that_its_tensors_give(void **state) {
    (void)state;
    for (bundle cases = open_bundle("targets.kdtr"); next_case(&cases);) {
        for (ts_dtype dtype = TS_F32; dtype <= TS_BF16; dtype++) {
            EXPECT_EQUAL(planned_weight_bytes(ts_checkpoint_open_config, folder_of(&cases), dtype),
                         planned_weight_bytes(ts_checkpoint_open, folder_of(&cases), dtype));
        }
    }
}

static void quantised_weights_stay_packed(void **state) {
    (void)state;
    static const struct {
        const char *plain, *packed;
        double most_bits; /* for each weight, over the whole model with its BF16 embedding */
    } cases[] = {{"llama", "llama_int4", 8},  {"llama", "llama_gptq", 11}, {"llama", "llama_nvfp4", 11},
                 {"llama", "llama_int8", 13}, {"qwen2", "qwen2_awq", 9},   {"qwen3_moe", "qwen3_moe_fp8", 11}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        size_t plain =
            planned_weight_bytes(ts_checkpoint_open, bundle_path(format_text("targets/%s", cases[i].plain)), TS_BF16);
        size_t packed =
            planned_weight_bytes(ts_checkpoint_open, bundle_path(format_text("targets/%s", cases[i].packed)), TS_BF16);
        EXPECT((double)packed * 16 < (double)plain * cases[i].most_bits, "%s takes %zu of %zu", cases[i].packed, packed,
               plain);
    }
}

enum {
    RANK_ROWS = 6
};

typedef struct team {
    const char *path;
    const int32_t *tokens;
    int vocabulary;
    float *together, *one_by_one; /* rank 0's logits: [RANK_ROWS, vocabulary] */
    size_t unread_bytes[TS_MAX_RANKS];
} team;

static void run_rows(ts_engine *engine, const team *all, int rows_a_step, float *logits) {
    ts_kv_sequence sequence = {0};
    must(ts_page_pool_reserve(ts_engine_pages(engine), &sequence, RANK_ROWS));
    for (int row = 0; row < RANK_ROWS; row += rows_a_step) {
        ts_step_item item = {&sequence, all->tokens + row, .rows = rows_a_step, .outputs = rows_a_step};
        ts_step_result result;
        must(ts_engine_step(engine, &(ts_taps){0}, &item, 1, &result));
        must(ts_engine_read_logits(engine, 0, logits ? logits + row * all->vocabulary : NULL));
    }
    ts_page_pool_release(ts_engine_pages(engine), &sequence);
}

static void note_progress(void *unread_bytes, size_t done, size_t total) {
    *(size_t *)unread_bytes = total - done;
}

static void run_rank(void *context, ts_device *device, int rank, int ranks, ts_collective *collective) {
    team *all = context;
    ts_engine_setup setup = {
        .limits = {.dtype = TS_F32, .max_rows = RANK_ROWS, .max_sequences = 1, .cache_tokens = TS_PAGE_TOKENS},
        .ranks = {rank, ranks, collective}};
    ts_memory_plan plan;
    ts_engine *engine = NULL;
    all->unread_bytes[rank] = SIZE_MAX;
    must(ts_checkpoint_open(all->path, &setup.target));
    must(ts_read_ahead_create(note_progress, &all->unread_bytes[rank], &setup.reading));
    must(ts_engine_plan(&(ts_device_options){.kind = TS_DEVICE_CPU}, &setup, &plan));
    must(ts_engine_create(device, &setup, &engine));
    ts_read_ahead_destroy(setup.reading);
    ts_checkpoint_close(setup.target);
    run_rows(engine, all, RANK_ROWS, rank == 0 ? all->together : NULL);
    run_rows(engine, all, 1, rank == 0 ? all->one_by_one : NULL);
    ts_engine_destroy(engine);
}

/* The counts fall below, on and above the models' KV heads, and above their query heads. */
static void any_number_of_ranks_matches_it_and_stays_exact(void **state) {
    (void)state;
    static const int rank_counts[] = {2, 3, 7};
    for (bundle cases = open_bundle("targets.kdtr"); next_case(&cases);) {
        for (int i = 0; i < COUNT_OF(rank_counts); i++) {
            name_case("%s on %d ranks", cases.prefix, rank_counts[i]);
            int vocabulary = (int)field(&cases, "logits").shape[1];
            size_t count = (size_t)RANK_ROWS * vocabulary;
            team all = {folder_of(&cases), int_field(&cases, "tokens"), vocabulary, HOST_ARRAY(float, count),
                        HOST_ARRAY(float, count)};
            run_as_ranks(rank_counts[i], run_rank, &all);
            expect_close("logits", all.together, float_field(&cases, "logits"), count, MODEL_TOLERANCE);
            expect_same_bits("logits of single rows", all.one_by_one, all.together, count);
            for (int rank = 0; rank < rank_counts[i]; rank++) {
                EXPECT_TRUE(all.unread_bytes[rank] == 0);
            }
        }
    }
}

static void check_shares(const ts_decoder_config *config, int ranks) {
    int group = config->heads / config->gqa.kv_heads;
    ts_head_share most = ts_gqa_share(config, (ts_ranks){0, ranks});
    int next = 0;
    for (int rank = 0; rank < ranks; rank++) {
        ts_head_share own = ts_gqa_share(config, (ts_ranks){rank, ranks});
        EXPECT_EQUAL(own.queries.first, next);
        EXPECT_TRUE(own.kv.count >= 1 && own.kv.count <= most.kv.count && own.queries.count <= most.queries.count);
        EXPECT_EQUAL(own.queries.count % own.kv.count, 0);
        for (int head = 0; head < own.queries.count; head++) {
            EXPECT_EQUAL(own.kv.first + head / (own.queries.count / own.kv.count), (next + head) / group);
        }
        next += own.queries.count;
    }
    EXPECT_EQUAL(next, config->heads);
}

static void every_query_head_has_one_rank_which_holds_its_kv_head(void **state) {
    (void)state;
    for (int kv = 1; kv <= TS_MAX_RANKS + 1; kv++) {
        for (int group = 1; group <= 8; group++) {
            for (int ranks = 1; ranks <= TS_MAX_RANKS; ranks++) {
                name_case("%d groups of %d on %d ranks", kv, group, ranks);
                check_shares(&(ts_decoder_config){.heads = kv * group, .gqa.kv_heads = kv}, ranks);
            }
        }
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(logits_match_the_reference),
        HARNESS_TEST(an_fp8_cache_moves_the_logits_a_little),
        HARNESS_TEST(a_config_alone_gives_the_plan_that_its_tensors_give),
        HARNESS_TEST(quantised_weights_stay_packed),
        HARNESS_TEST(every_query_head_has_one_rank_which_holds_its_kv_head),
        /* Last, since ranks are threads with CPU devices. */
        HARNESS_TEST(any_number_of_ranks_matches_it_and_stays_exact),
    };
    bool has_ranks = argc > 1 && strcmp(argv[1], "cpu") == 0;
    return run_on_device(argc, argv, DEFAULT_KERNELS, tests, COUNT_OF(tests) - (has_ranks ? 0 : 1));
}
