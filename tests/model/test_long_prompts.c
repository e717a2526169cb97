/* The exactness rule at Kimi's and Qwen3's widths, with random weights: prefill steps of 1 to 8,192 rows change no bit,
 * and past 32,768 tokens a tree still equals plain decoding. Only a GPU is fast enough for it. */
#include "kernels/base/arithmetic.h"
#include "tests/model/configs.h"
#include "tests/model/runner.h"

#include <string.h>

enum {
    PROMPT = 33000,
    PATH = 9,
    TOKENS = PROMPT + PATH + 1,
    LAYERS = 3, /* so that each kind of layer feeds another */
};

static void destroy_engine(void *engine) {
    ts_engine_destroy(engine);
}

static test_engine open_cut(const char *name, const char *patch) {
    name_case("%s", name);
    const json_t *config = patched(load_json(format_text("tests/bench/%s/target/config.json", name)), patch);
    ts_engine_setup setup = {open_config(folder_with(config)), .limits = ts_engine_limits(TS_BF16, 4),
                             .ranks = TS_SINGLE_RANK, .layers = LAYERS};
    setup.limits.max_rows = TS_LARGE_STEP_ROWS;
    setup.limits.cache_tokens = 3 * ts_round_up(TOKENS + 64, TS_PAGE_TOKENS);
    ts_engine *engine = NULL;
    EXPECT_OK(ts_engine_create(test_device(), &setup, &engine));
    defer(destroy_engine, engine);
    return (test_engine){engine, ts_engine_config(engine), TS_BF16, .taps = {1, {LAYERS - 1}}};
}

/* Takes steps of those sizes in turn, each beside a token of `neighbour` unless that is NULL or the step is full. Gives
 * the last layer's output, [PROMPT, hidden]. */
static const uint16_t *prefill(const test_engine *model, ts_kv_sequence *sequence, const int32_t *text,
                               const int *sizes, int count, ts_kv_sequence *neighbour) {
    size_t width = model->config->decoder.hidden;
    uint16_t *features = HOST_ARRAY(uint16_t, PROMPT * width);
    ts_page_pool *pool = ts_engine_pages(model->engine);
    for (int step = 0; sequence->length < PROMPT; step++) {
        int first = sequence->length;
        int rows = ts_min(sizes[step % count], PROMPT - first);
        ts_step_item items[] = {{sequence, text + first, .rows = rows}, single_node(neighbour, text + step)};
        int item_count = neighbour != NULL && rows < TS_LARGE_STEP_ROWS ? 2 : 1;
        for (int i = 0; i < item_count; i++) {
            EXPECT_OK(ts_page_pool_reserve(pool, items[i].sequence, items[i].sequence->length + items[i].rows));
        }
        ts_step_result results[2];
        EXPECT_OK(ts_engine_step(model->engine, &model->taps, items, item_count, results));
        memcpy(features + first * width, results[0].features, rows * width * sizeof *features);
    }
    return features;
}

static void expect_tree_as_decoded(const test_engine *model, ts_kv_sequence *straight, ts_kv_sequence *speculated,
                                   int32_t *path) {
    size_t vocabulary = model->config->vocabulary;
    const stepped *plain[PATH];
    for (int i = 0; i < PATH; i++) {
        ts_step_item item = single_node(straight, path + i);
        plain[i] = run_step(model, &item, 1);
        path[i + 1] = plain[i]->path[0].next.token;
        EXPECT_TRUE(path[i + 1] >= 0); /* or the logits held NaN, which any NaN in the prompt would have caused */
    }
    ts_step_item item = tree_around(model, speculated, path, PATH);
    const stepped *tree = run_step(model, &item, 1);
    EXPECT_EQUAL(tree->length, PATH);
    for (int i = 0; i < PATH; i++) {
        expect_same_bits("logits", tree->logits + tree->path[i].node * vocabulary, plain[i]->logits, vocabulary);
    }
}

static void check_model(const char *name, const char *patch) {
    static const int largest[] = {TS_LARGE_STEP_ROWS};
    static const int mixed[] = {1, 2, 15, 17, 64, 65, 129, 300, 512, 1000, 2048, 4097, TS_LARGE_STEP_ROWS, 33, 1};
    test_engine model = open_cut(name, patch);
    int32_t *text = HOST_ARRAY(int32_t, TOKENS);
    for (int i = 0; i < TOKENS; i++) {
        text[i] = random_below(model.config->vocabulary);
    }
    ts_page_pool *pool = ts_engine_pages(model.engine);
    ts_kv_sequence *whole = new_sequence(pool);
    ts_kv_sequence *pieces = new_sequence(pool);
    const uint16_t *expected = prefill(&model, whole, text, largest, 1, NULL);
    const uint16_t *actual = prefill(&model, pieces, text, mixed, COUNT_OF(mixed), prefilled(&model, text + 1, 100));
    size_t width = model.config->decoder.hidden;
    for (size_t row = 0; row < PROMPT; row++) {
        EXPECT(memcmp(actual + row * width, expected + row * width, width * sizeof *actual) == 0, "row %zu differs",
               row);
    }
    expect_tree_as_decoded(&model, whole, pieces, text + PROMPT);
}

/* The widest rank of seven, written as a whole model. */
static void kimis_bits_ignore_the_steps(void **state) {
    (void)state;
    check_model("kimi", "{'num_attention_heads': 10, 'moe_intermediate_size': 320, 'intermediate_size': 2656, "
                        "'vocab_size': 23424}");
}

static void qwen3s_bits_ignore_the_steps(void **state) {
    (void)state;
    check_model("qwen3", "{}");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(kimis_bits_ignore_the_steps),
        HARNESS_TEST(qwen3s_bits_ignore_the_steps),
    };
    return run_on_device(argc, argv, DEFAULT_KERNELS, tests, COUNT_OF(tests));
}
