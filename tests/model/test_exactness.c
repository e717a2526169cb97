/* The exactness rule on a whole model: trees, batches, prefill chunks and other sequences' NaN change no bit.
 *
 *     test_exactness cpu|cuda          small models, with each kind of mixer and of cache
 *     test_exactness cpu|cuda MODEL    that folder, in BF16; needs no bundles */
#include "kernels/base/arithmetic.h"
#include "tests/model/runner.h"
#include "tests/support/batches.h"
#include "tests/support/bundle.h"

#include <string.h>

static const char *given_model;

static ts_model_limits with_fp8_cache(ts_dtype dtype) {
    ts_model_limits limits = test_limits(dtype);
    limits.fp8_cache = true;
    return limits;
}

static test_engine open_tapped(const char *path, ts_model_limits limits) {
    name_case("%s in %s%s", path, ts_dtype_name(limits.dtype), limits.fp8_cache ? " with an FP8 cache" : "");
    test_engine model = load_engine(open_checkpoint(path), limits);
    model.taps = (ts_taps){ts_min(model.config->decoder.layers, 2), {0, model.config->decoder.layers - 1}};
    return model;
}

static void check_model(void (*check)(const test_engine *), const char *path, ts_model_limits limits) {
    test_engine model = open_tapped(path, limits);
    ts_device_info before = *ts_device_describe(test_device());
    check(&model);
    expect_kernels_since(&before, limits.dtype == TS_BF16 && (model.config->decoder.mla.latent_rank == 512 ||
                                                              model.config->decoder.gqa.kv_heads > 0));
    end_case();
}

static void for_each_model(void (*check)(const test_engine *)) {
    if (given_model) {
        check_model(check, given_model, test_limits(TS_BF16));
        return;
    }
    check_model(check, bundle_path("tiny/target"), test_limits(TS_F32));
    check_model(check, bundle_path("real_heads/target"), test_limits(TS_BF16));
    check_model(check, bundle_path("targets/qwen3"), test_limits(TS_BF16));
    check_model(check, bundle_path("targets/llama_int4"), test_limits(TS_BF16));
    check_model(check, bundle_path("targets/qwen3_moe"), test_limits(TS_BF16));
    check_model(check, bundle_path("targets/qwen2_awq"), test_limits(TS_BF16));
    check_model(check, bundle_path("targets/deepseek_nvfp4"), test_limits(TS_BF16));
    check_model(check, bundle_path("targets/deepseek_fp8"), test_limits(TS_BF16));
    check_model(check, bundle_path("targets/ministral3"), test_limits(TS_BF16));
    check_model(check, bundle_path("targets/odd_qwen3_moe"), test_limits(TS_F32));
    check_model(check, bundle_path("targets/qwen3_5"), test_limits(TS_BF16));
    check_model(check, bundle_path("targets/odd_qwen3_5"), test_limits(TS_F32));
    check_model(check, bundle_path("targets/qwen3_5_moe"), with_fp8_cache(TS_BF16));
    check_model(check, bundle_path("real_heads/target"), with_fp8_cache(TS_BF16));
    check_model(check, bundle_path("targets/ministral3"), with_fp8_cache(TS_BF16));
    check_model(check, bundle_path("odd_sizes/target"), with_fp8_cache(TS_F32));
}

/* None is token 0. */
static int32_t *random_tokens(const test_engine *model, int count) {
    int32_t *tokens = HOST_ARRAY(int32_t, count);
    for (int i = 0; i < count; i++) {
        tokens[i] = 1 + random_below(model->config->vocabulary - 1);
    }
    return tokens;
}

static void expect_same_logits(const test_engine *model, const stepped *a, int a_row, const stepped *b, int b_row) {
    size_t width = model->config->vocabulary;
    expect_same_bits(format_text("row %d's logits", a_row), a->logits + a_row * width, b->logits + b_row * width,
                     width);
}

static void expect_same_step(const test_engine *model, const stepped *a, int a_step, const stepped *b, int b_step) {
    size_t width = (size_t)model->taps.count * model->config->decoder.hidden;
    expect_same_logits(model, a, a->path[a_step].node, b, b->path[b_step].node);
    expect_same_bits("features", a->features + a_step * width, b->features + b_step * width, width);
    EXPECT_EQUAL(a->path[a_step].next.token, b->path[b_step].next.token);
    expect_same_bits("log-probability", &a->path[a_step].next.logprob, &b->path[b_step].next.logprob, 1);
}

static void expect_same_cache(const test_engine *model, const ts_kv_sequence *a, const ts_kv_sequence *b) {
    size_t bytes = ts_engine_token_bytes(model->engine);
    void *a_rows = host_alloc(bytes, 1);
    void *b_rows = host_alloc(bytes, 1);
    EXPECT_EQUAL(a->length, b->length);
    for (int position = 0; position < a->length; position++) {
        EXPECT_OK(ts_engine_read_cache(model->engine, a, position, a_rows));
        EXPECT_OK(ts_engine_read_cache(model->engine, b, position, b_rows));
        EXPECT(memcmp(a_rows, b_rows, bytes) == 0, "the caches differ at %d", position);
    }
}

/* ---- Trees ---- */

static const stepped *run_at(const test_engine *model, ts_step_item item, float temperature) {
    item.sampling.temperature = temperature;
    item.sampling.seed = 7;
    return run_step(model, &item, 1);
}

/* A constraint that has no mask for a node ends the path before it, after the device has accepted more. */
static void run_cut_short(const test_engine *model, ts_step_item tree, float temperature, int length) {
    tree.sampling = (ts_sampling){.temperature = temperature, .seed = 7};
    tree.is_masked = true;
    ts_token_masks *masks = NULL;
    ts_step_result result;
    EXPECT_OK(ts_page_pool_reserve(ts_engine_pages(model->engine), tree.sequence, tree.sequence->length + tree.rows));
    EXPECT_OK(ts_engine_begin_step(model->engine, &model->taps, &tree, 1, &masks));
    masks->of_output[4 * length] = TS_MASK_UNKNOWN;
    EXPECT_OK(ts_engine_end_step(model->engine, &tree, 1, &result));
    EXPECT_EQUAL(result.length, length);
}

static void check_last_siblings_at(const test_engine *model, float temperature) {
    enum {
        PREFIX = TS_PAGE_TOKENS - 3,
        LENGTH = 7,
    };
    int32_t *text = random_tokens(model, PREFIX + LENGTH + 2);
    int32_t *path = text + PREFIX;
    ts_kv_sequence *straight = prefilled(model, text, PREFIX);
    const stepped *plain[LENGTH + 1];
    for (int i = 0; i <= LENGTH; i++) {
        plain[i] = run_at(model, single_node(straight, path + i), temperature);
        path[i + 1] = plain[i]->path[0].next.token;
        EXPECT_TRUE(path[i + 1] >= 0);
    }

    ts_kv_sequence *speculated = prefilled(model, text, PREFIX);
    ts_step_item item = tree_around(model, speculated, path, LENGTH);
    const stepped *tree = run_at(model, item, temperature);
    EXPECT_EQUAL(tree->length, LENGTH);
    EXPECT_EQUAL(tree->path[LENGTH - 1].node, item.rows - 1);
    for (int i = 0; i < LENGTH; i++) {
        expect_same_step(model, tree, i, plain[i], 0);
    }
    expect_same_step(model, run_at(model, single_node(speculated, path + LENGTH), temperature), 0, plain[LENGTH], 0);
    expect_same_cache(model, speculated, straight);

    ts_kv_sequence *cut = prefilled(model, text, PREFIX);
    run_cut_short(model, tree_around(model, cut, path, LENGTH), temperature, 3);
    expect_same_step(model, run_at(model, single_node(cut, path + 3), temperature), 0, plain[3], 0);
}

static void check_last_siblings(const test_engine *model) {
    check_last_siblings_at(model, 0);
    check_last_siblings_at(model, 1);
}

static void last_siblings_winning_across_a_page_edge_equal_a_straight_decode(void **state) {
    (void)state;
    for_each_model(check_last_siblings);
}

/* Decodes `node` after its ancestors, which `text` ends with, and then everything below it. A recurrent state cannot
 * step back, so for a later child it takes the text in again. */
static void decode_subtree(const test_engine *model, ts_kv_sequence *alone, int32_t *text, const ts_step_item *tree,
                           const stepped *together, int node) {
    int length = alone->length;
    text[length] = tree->tokens[node];
    ts_step_item item = single_node(alone, &text[length]);
    expect_same_logits(model, together, node, run_step(model, &item, 1), 0);
    for (int child = node + 1; child < tree->rows; child++) {
        if (tree->parents[child] != node) {
            continue;
        }
        if (alone->length > length + 1 && ts_recurrent_layers(&model->config->decoder) > 0) {
            alone->length = 0;
            run_step(model, &(ts_step_item){alone, text, .rows = length + 1}, 1);
        }
        alone->length = length + 1;
        decode_subtree(model, alone, text, tree, together, child);
    }
}

static void check_batch_of_trees(const test_engine *model) {
    static const int sizes[] = {1, 31, 32, 33, 64, 65};
    static const int prefixes[] = {64, 1, 30, 125, 7, 59};
    int32_t *texts[COUNT_OF(sizes)];
    ts_step_item trees[COUNT_OF(sizes)];
    ts_kv_sequence *alone[COUNT_OF(sizes)];
    for (int t = 0; t < COUNT_OF(sizes); t++) {
        const int32_t *prompt = texts[t] = random_tokens(model, prefixes[t] + sizes[t]);
        alone[t] = prefilled(model, prompt, prefixes[t]);
        trees[t] = (ts_step_item){prefilled(model, prompt, prefixes[t]), random_tokens(model, sizes[t]),
                                  random_parents(sizes[t]), .rows = sizes[t]};
    }
    const stepped *together = run_step(model, trees, COUNT_OF(sizes));
    for (int t = 0; t < COUNT_OF(sizes); t++) {
        decode_subtree(model, alone[t], texts[t], &trees[t], &together[t], 0);
    }
}

static void each_node_in_a_batch_of_trees_equals_its_path_decoded_alone(void **state) {
    (void)state;
    for_each_model(check_batch_of_trees);
}

/* ---- Prefill ---- */

static void check_chunking(const test_engine *model) {
    static const int chunks[] = {1, 2, 30, 31, 1, 64, 21};
    enum {
        TOKENS = 150
    };
    const int32_t *text = random_tokens(model, TOKENS);
    ts_page_pool *pool = ts_engine_pages(model->engine);
    ts_step_item all = {new_sequence(pool), text, .rows = TOKENS, .outputs = TOKENS};
    const stepped *whole = run_step(model, &all, 1);

    /* Another sequence decodes beside the chunks, and takes pages between theirs. */
    ts_kv_sequence *pieces = new_sequence(pool);
    ts_kv_sequence *other = prefilled(model, text + 1, TS_PAGE_TOKENS - 2);
    for (int c = 0; c < COUNT_OF(chunks); c++) {
        int first = pieces->length;
        ts_step_item items[] = {single_node(other, text + c),
                                {pieces, text + first, .rows = chunks[c], .outputs = chunks[c]}};
        const stepped *piece = run_step(model, items, 2) + 1;
        for (int row = 0; row < chunks[c]; row++) {
            expect_same_step(model, piece, row, whole, first + row);
        }
    }
    expect_same_cache(model, pieces, all.sequence);

    ts_step_item last_only = {new_sequence(pool), text, .rows = TOKENS, .outputs = 1};
    expect_same_logits(model, run_step(model, &last_only, 1), 0, whole, TOKENS - 1);
}

static void prefill_chunks_change_no_bit(void **state) {
    (void)state;
    for_each_model(check_chunking);
}

/* As the service runs a prompt, in pieces of up to 100 rows. Gives the last piece, and how many tokens were cached. */
static const stepped *run_cached(const test_engine *model, const int32_t *text, int length, int *cached) {
    ts_page_pool *pool = ts_engine_pages(model->engine);
    ts_kv_sequence *sequence = new_sequence(pool);
    ts_page_pool_attach(pool, sequence, text, length - 1);
    *cached = sequence->length;
    const stepped *last = NULL;
    while (sequence->length < length) {
        EXPECT_OK(ts_page_pool_reserve(pool, sequence, length));
        int rows = ts_page_pool_plan_piece(pool, sequence, ts_min(length - sequence->length, 100), length);
        last = run_step(model, &(ts_step_item){sequence, text + sequence->length, .rows = rows, .outputs = 1}, 1);
        ts_page_pool_publish(pool, sequence, text);
    }
    return last;
}

/* A recurrent model resumes a shared start only once a second prompt has shown where they part. */
static void check_prefix_cache(const test_engine *model) {
    enum {
        TOKENS = 2 * TS_PAGE_TOKENS + 2
    };
    bool is_recurrent = ts_recurrent_layers(&model->config->decoder) > 0;
    int32_t *text = random_tokens(model, TOKENS);
    for (int variant = 0; variant < 3; variant++) {
        text[TS_PAGE_TOKENS + 5] = 1 + variant;
        ts_step_item cold = {new_sequence(ts_engine_pages(model->engine)), text, .rows = TOKENS, .outputs = 1};
        const stepped *expected = run_step(model, &cold, 1);
        int cached;
        expect_same_logits(model, run_cached(model, text, TOKENS, &cached), 0, expected, 0);
        EXPECT_EQUAL(cached, variant > is_recurrent ? TS_PAGE_TOKENS : 0);
        expect_same_logits(model, run_cached(model, text, TOKENS, &cached), 0, expected, 0);
        EXPECT_EQUAL(cached, 2 * TS_PAGE_TOKENS);
    }
}

static void a_cached_prefix_changes_no_bit(void **state) {
    (void)state;
    for_each_model(check_prefix_cache);
}

/* ---- NaN. In the poisoned model, token 0's embedding is NaN. ---- */

static void check_nan(const char *name, ts_model_limits limits) {
    enum {
        PREFIX = 10,
        NODES = 6,
    };
    test_engine model = open_tapped(bundle_path(name), limits);
    ts_page_pool *pool = ts_engine_pages(model.engine);
    const int32_t *text = random_tokens(&model, PREFIX + 2);
    ts_kv_sequence *clean = prefilled(&model, text, PREFIX);
    const stepped *first = run_at(&model, single_node(clean, text + PREFIX), 0);
    const stepped *second = run_at(&model, single_node(clean, text + PREFIX + 1), 0);

    /* NaN in the page that the sequence gets, in its tree's rejected nodes, and in the sequence beside it. */
    const int32_t *zeros = HOST_ARRAY(int32_t, TS_PAGE_TOKENS);
    ts_page_pool_release(pool, prefilled(&model, zeros, TS_PAGE_TOKENS));
    ts_kv_sequence *sequence = prefilled(&model, text, PREFIX);
    const int32_t tokens[NODES] = {text[PREFIX]};
    ts_step_item items[] = {
        {new_sequence(pool), zeros, .rows = 5, .outputs = 1},
        {sequence, tokens, (const int32_t[NODES]){-1, 0, 1, 2, 3, 4}, .rows = NODES},
    };
    const stepped *results = run_step(&model, items, 2);
    EXPECT_EQUAL(results[0].path[4].next.token, -1);
    EXPECT_EQUAL(results[1].length, 1);
    expect_same_step(&model, &results[1], 0, first, 0);
    expect_same_step(&model, run_at(&model, single_node(sequence, text + PREFIX + 1), 0), 0, second, 0);
    end_case();
}

static void nan_in_other_sequences_old_pages_and_rejected_nodes_changes_no_bit(void **state) {
    (void)state;
    check_nan("poisoned", test_limits(TS_F32));
    check_nan("poisoned", test_limits(TS_BF16));
    check_nan("poisoned", with_fp8_cache(TS_BF16));
    check_nan("poisoned_hybrid", test_limits(TS_BF16));
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(last_siblings_winning_across_a_page_edge_equal_a_straight_decode),
        HARNESS_TEST(each_node_in_a_batch_of_trees_equals_its_path_decoded_alone),
        HARNESS_TEST(prefill_chunks_change_no_bit),
        HARNESS_TEST(a_cached_prefix_changes_no_bit),
        /* Last, since it needs a model of its own. */
        HARNESS_TEST(nan_in_other_sequences_old_pages_and_rejected_nodes_changes_no_bit),
    };
    given_model = argc > 2 ? argv[2] : NULL;
    return run_on_device(argc, argv, DEFAULT_KERNELS, tests, COUNT_OF(tests) - (given_model ? 1 : 0));
}
