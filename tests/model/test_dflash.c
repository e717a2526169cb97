/* The target's taps, and the drafter's context rows, logits and trees, against the references. */
#include "kernels/math/noise.h"
#include "tests/model/pair.h"
#include "tests/support/bundle.h"

#include <math.h>
#include <string.h>

static void for_each_pair(void (*check)(const test_pair *, const bundle *)) {
    static const ts_dtype dtypes[] = {TS_F32, TS_BF16};
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        for (bundle cases = open_bundle("pairs.kdtr"); next_case(&cases);) {
            name_case("%s in %s", cases.prefix, ts_dtype_name(dtypes[i]));
            const char *folder = bundle_path(cases.prefix);
            test_pair pair = open_pair(format_text("%starget", folder), format_text("%sdrafter", folder), dtypes[i]);
            ts_device_info before = *ts_device_describe(test_device());
            check(&pair, &cases);
            expect_kernels_since(&before, dtypes[i] == TS_BF16 && pair.config.decoder.rope.width == 128);
        }
    }
}

static int feature_width(const test_pair *pair) {
    return pair->config.taps.count * pair->config.decoder.hidden;
}

static void check_target(const test_pair *pair, const bundle *source) {
    int rows = (int)field(source, "tokens").count;
    ts_step_item item = {new_sequence(ts_engine_pages(pair->target.engine)), int_field(source, "tokens"), .rows = rows,
                         .outputs = rows};
    const stepped *result = run_step(&pair->target, &item, 1);
    /* Rounding sends some tokens to other experts. */
    int strays = ts_dense_layers(&pair->target.config->decoder) < pair->target.config->decoder.layers ? rows / 4 : 0;
    expect_rows("taps", &pair->target, result->features, float_field(source, "taps"), rows, feature_width(pair),
                strays);
    expect_rows("logits", &pair->target, result->logits, float_field(source, "target_logits"), rows,
                pair->target.config->vocabulary, strays);
}

static void taps_of_the_first_and_last_layers_match_the_reference(void **state) {
    (void)state;
    for_each_pair(check_target);
}

static void check_context(const test_pair *pair, const bundle *source) {
    int rows = (int)field(source, "tokens").count;
    ts_context_item item =
        context_item(pair, new_sequence(ts_dflash_pages(pair->drafter)), float_field(source, "taps"), rows);
    if (pair->target.dtype == TS_BF16) { /* as a verifier sends them, at an odd address */
        size_t count = (size_t)rows * feature_width(pair);
        char *bytes = HOST_ARRAY(char, 1 + count * ts_dtype_size(TS_BF16)) + 1;
        ts_convert(bytes, TS_BF16, item.features, TS_F32, count);
        item = (ts_context_item){item.sequence, bytes, TS_BF16, rows};
    }
    EXPECT_OK(ts_dflash_extend(pair->drafter, &item, 1));
    EXPECT_EQUAL(item.sequence->length, rows);
    expect_rows("context", &pair->target, read_context(pair, rows), float_field(source, "context"), rows,
                pair->config.decoder.hidden, 0);
}

static void context_rows_match_the_reference(void **state) {
    (void)state;
    for_each_pair(check_context);
}

/* The tree must be full and best first, with each score the sum of the log-probabilities on its path. */
static void expect_tree(const test_pair *pair, const ts_draft_item *item, const ts_draft_tree *tree,
                        const float *logits) {
    int vocabulary = pair->target.config->vocabulary;
    double totals[TS_MAX_BLOCK] = {0};
    for (int i = 0; i < (pair->config.block - 1) * vocabulary; i++) {
        totals[i / vocabulary] += exp((double)logits[i]);
    }
    EXPECT_EQUAL(tree->nodes, item->budget + 1);
    EXPECT_TRUE(tree->tokens[0] == item->anchor && tree->parents[0] == -1 && tree->scores[0] == 0);
    int *depths = HOST_ARRAY(int, tree->nodes);
    for (int node = 1; node < tree->nodes; node++) {
        int parent = tree->parents[node];
        int token = tree->tokens[node];
        EXPECT_TRUE(parent >= 0 && parent < node && token >= 0 && token < vocabulary);
        depths[node] = depths[parent] + 1;
        EXPECT_TRUE(depths[node] < pair->config.block);
        double logprob = logits[depths[parent] * vocabulary + token] - log(totals[depths[parent]]);
        EXPECT_TRUE(fabs(tree->scores[node] - tree->scores[parent] - logprob) < 1e-4);
        EXPECT_TRUE(tree->scores[node] <= tree->scores[node - 1] + 1e-12);
    }
}

/* Runs drafts `first` to `first + count - 1` of the case as one batch, each on its own sequence. */
static void expect_drafts(const test_pair *pair, const bundle *source, ts_kv_sequence *const *sequences, int first,
                          int count) {
    static const int budgets[] = {7, 1, 31, 100};
    const int32_t *lengths = int_field(source, "lengths") + first;
    ts_context_item *growth = HOST_ARRAY(ts_context_item, count);
    ts_draft_item *items = HOST_ARRAY(ts_draft_item, count);
    for (int i = 0; i < count; i++) {
        int known = sequences[i]->length;
        const float *features = float_field(source, "taps") + known * feature_width(pair);
        growth[i] = context_item(pair, sequences[i], features, lengths[i] - known);
        items[i] = (ts_draft_item){sequences[i], int_field(source, "tokens")[lengths[i]],
                                   budgets[(first + i) % COUNT_OF(budgets)]};
    }
    ts_draft_tree *trees = HOST_ARRAY(ts_draft_tree, count);
    EXPECT_OK(ts_dflash_extend(pair->drafter, growth, count));
    EXPECT_OK(ts_dflash_draft(pair->drafter, items, count, trees));
    int depths = pair->config.block - 1;
    int vocabulary = pair->target.config->vocabulary;
    for (int i = 0; i < count; i++) {
        const float *logits = read_draft_logits(pair, i);
        const float *expected = float_field(source, "draft_logits") + (first + i) * depths * vocabulary;
        EXPECT_EQUAL(sequences[i]->length, lengths[i]);
        expect_rows(format_text("draft after %d tokens", lengths[i]), &pair->target, logits, expected, depths,
                    vocabulary, 0);
        expect_tree(pair, &items[i], &trees[i], logits);
    }
}

static void check_growing_sequence(const test_pair *pair, const bundle *source) {
    ts_kv_sequence *sequence = new_sequence(ts_dflash_pages(pair->drafter));
    for (int draft = 0; draft < (int)field(source, "lengths").count; draft++) {
        expect_drafts(pair, source, &sequence, draft, 1);
    }
}

static void drafts_match_as_a_sequence_grows_through_the_window(void **state) {
    (void)state;
    for_each_pair(check_growing_sequence);
}

/* Together the contexts have more rows than one pass takes. */
static void check_batch(const test_pair *pair, const bundle *source) {
    int count = (int)field(source, "lengths").count;
    ts_kv_sequence **sequences = HOST_ARRAY(ts_kv_sequence *, count);
    for (int i = 0; i < count; i++) {
        sequences[i] = new_sequence(ts_dflash_pages(pair->drafter));
    }
    expect_drafts(pair, source, sequences, 0, count);
}

static void drafts_match_in_a_batch_of_sequences(void **state) {
    (void)state;
    for_each_pair(check_batch);
}

static void nan_features_give_a_bare_root_to_their_own_sequence_alone(void **state) {
    (void)state;
    test_pair pair = open_pair(bundle_path("real_heads/target"), bundle_path("real_heads/drafter"), TS_BF16);
    size_t count = (size_t)3 * feature_width(&pair);
    ts_page_pool *pool = ts_dflash_pages(pair.drafter);
    ts_context_item growth[] = {context_item(&pair, new_sequence(pool), host_poisoned(count * sizeof(float)), 3),
                                context_item(&pair, new_sequence(pool), random_floats(count, 1), 3)};
    ts_draft_item items[] = {{growth[0].sequence, 5, 15}, {growth[1].sequence, 6, 15}};
    ts_draft_tree trees[2];
    EXPECT_OK(ts_dflash_extend(pair.drafter, growth, 2));
    EXPECT_OK(ts_dflash_draft(pair.drafter, items, 2, trees));
    EXPECT_TRUE(trees[0].nodes == 1 && trees[0].tokens[0] == 5);
    expect_tree(&pair, &items[1], &trees[1], read_draft_logits(&pair, 1));
}

/* The logit of the k-th best token. */
static float kth_best(const float *logits, int vocabulary, int k) {
    float bound = INFINITY;
    for (int rank = 0; rank < k; rank++) {
        float best = -INFINITY;
        for (int token = 0; token < vocabulary; token++) {
            best = logits[token] < bound ? fmaxf(best, logits[token]) : best;
        }
        bound = best;
    }
    return bound;
}

static float *expected_scores(const test_pair *pair, const ts_draft_item *item, const float *logits) {
    int vocabulary = pair->target.config->vocabulary;
    ts_sampling sampling = item->sampling;
    float *scores = HOST_ARRAY(float, (size_t)(pair->config.block - 1) * vocabulary);
    for (int depth = 1; depth < pair->config.block; depth++) {
        float *row =
            memcpy(scores + (depth - 1) * vocabulary, logits + (depth - 1) * vocabulary, vocabulary * sizeof *row);
        for (size_t i = 0; i < sampling.bias_count; i++) {
            row[sampling.biases[i].token] += sampling.biases[i].bias;
        }
        float cutoff = sampling.top_k > 0 ? kth_best(row, vocabulary, (int)sampling.top_k) : -INFINITY;
        float gain = sampling.top_k == 1 ? 0 : sampling.temperature * (float)(depth + 1) / (float)(2 * depth);
        for (int token = 0; token < vocabulary; token++) {
            float noise = ts_gumbel_noise(ts_noise_key(sampling.seed, item->sequence->length + depth), token);
            row[token] += gain * noise / (row[token] < cutoff ? 1 + (cutoff - row[token]) / 2 : 1);
        }
    }
    return scores;
}

static void each_tree_follows_its_own_noise_bias_and_cutoff(void **state) {
    (void)state;
    test_pair pair = open_pair(bundle_path("real_heads/target"), bundle_path("real_heads/drafter"), TS_F32);
    ts_kv_sequence *sequence = new_sequence(ts_dflash_pages(pair.drafter));
    ts_context_item growth = context_item(&pair, sequence, random_floats((size_t)3 * feature_width(&pair), 1), 3);
    EXPECT_OK(ts_dflash_extend(pair.drafter, &growth, 1));
    const ts_logit_bias bias = {9, 5};
    const ts_draft_item items[] = {
        {sequence, 5, 15},
        {sequence, 5, 15, {.seed = 77, .temperature = 1}},
        {sequence, 5, 7, {.seed = 0, .temperature = 0.6F, .top_k = 4, .biases = &bias, .bias_count = 1}},
        {sequence,
         5,
         7,
         {.seed = 1, .temperature = 0, .top_k = 4, .presence_penalty = 2, .biases = &bias, .bias_count = 1}},
        {sequence, 5, 3, {.seed = 2, .temperature = 2, .top_k = 1}},
    };
    ts_draft_tree trees[COUNT_OF(items)];
    EXPECT_OK(ts_dflash_draft(pair.drafter, items, 1, trees));
    const float *logits = read_draft_logits(&pair, 0);
    size_t count = (size_t)(pair.config.block - 1) * pair.target.config->vocabulary;
    /* The items share their pages, and write the same block to them. */
    for (int taken = 2; taken <= COUNT_OF(items); taken++) {
        EXPECT_OK(ts_dflash_draft(pair.drafter, items, taken, trees));
        for (int i = 0; i < taken; i++) {
            name_case("item %d of %d", i, taken);
            const float *scores = read_draft_logits(&pair, i);
            expect_close("scores", scores, expected_scores(&pair, &items[i], logits), count, MODEL_TOLERANCE);
            expect_tree(&pair, &items[i], &trees[i], scores);
        }
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(taps_of_the_first_and_last_layers_match_the_reference),
        HARNESS_TEST(context_rows_match_the_reference),
        HARNESS_TEST(drafts_match_as_a_sequence_grows_through_the_window),
        HARNESS_TEST(drafts_match_in_a_batch_of_sequences),
        HARNESS_TEST(nan_features_give_a_bare_root_to_their_own_sequence_alone),
        HARNESS_TEST(each_tree_follows_its_own_noise_bias_and_cutoff),
    };
    return run_on_device(argc, argv, DEFAULT_KERNELS, tests, COUNT_OF(tests));
}
