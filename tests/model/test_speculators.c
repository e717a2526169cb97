/* A drafter in the speculators form against the same one in z-lab's, which test_dflash.c checks against NumPy. */
#include "tests/model/pair.h"
#include "tests/support/bundle.h"

#include <float.h>
#include <math.h>

enum {
    CONTEXT_ROWS = 40, /* more than a window */
    KEPT_STEP = 3,     /* a reduced drafter has the tokens 1, 4, 7 and so on */
    FAVOURED = 10,
    DRAFTS = 3,
};

static const char *const PAIRS[] = {"causal", "sliding", "sliding_two_way", "odd_sizes", "real_heads"};

typedef struct drafts {
    test_pair pair;
    ts_draft_tree trees[DRAFTS];
} drafts;

static bool is_kept(int token) {
    return token % KEPT_STEP == 1;
}

/* A greedy tree, a sampled one, and a sampled one with a cutoff and biases. With `bans`, all three also have biases
 * against the tokens that a reduced drafter lacks. */
static drafts draft_with(const char *pair_name, const char *form, bool bans) {
    name_case("%s/%s", pair_name, form);
    const char *folder = bundle_path(pair_name);
    drafts out = {open_pair(format_text("%s/target", folder), format_text("%s/%s", folder, form), TS_F32)};
    const test_pair *pair = &out.pair;
    size_t width = (size_t)pair->config.taps.count * pair->config.decoder.hidden;
    float *features = HOST_ARRAY(float, CONTEXT_ROWS *width);
    for (size_t i = 0; i < CONTEXT_ROWS * width; i++) {
        features[i] = sinf((float)(i * i % 1009));
    }
    ts_kv_sequence *sequence = new_sequence(ts_dflash_pages(pair->drafter));
    ts_context_item growth = context_item(pair, sequence, features, CONTEXT_ROWS);
    EXPECT_OK(ts_dflash_extend(pair->drafter, &growth, 1));

    ts_logit_bias biases[TS_MAX_LOGIT_BIASES] = {{FAVOURED, 50}, {FAVOURED + 1, -1e30F}};
    size_t count = 2;
    for (int token = 0; bans && token < pair->target.config->vocabulary; token++) {
        if (!is_kept(token) && token != FAVOURED + 1) {
            biases[count++] = (ts_logit_bias){token, -1e30F};
        }
    }
    const ts_draft_item items[DRAFTS] = {
        {sequence, 299, 31, {.biases = biases + 1, .bias_count = count - 1}},
        {sequence, 299, 15, {.seed = 77, .temperature = 1, .biases = biases + 1, .bias_count = count - 1}},
        {sequence, 299, 15, {.seed = 5, .temperature = 0.6F, .top_k = 4, .biases = biases, .bias_count = count}}};
    EXPECT_OK(ts_dflash_draft(pair->drafter, items, DRAFTS, out.trees));
    EXPECT_TRUE(out.trees[0].nodes == 32 && out.trees[2].tokens[1] == FAVOURED);
    return out;
}

static void expect_same_trees(const drafts *found, const drafts *expected, double slack) {
    for (int i = 0; i < DRAFTS; i++) {
        const ts_draft_tree *tree = &found->trees[i];
        EXPECT_EQUAL(tree->nodes, expected->trees[i].nodes);
        for (int node = 0; node < tree->nodes; node++) {
            EXPECT_EQUAL(tree->tokens[node], expected->trees[i].tokens[node]);
            EXPECT_EQUAL(tree->parents[node], expected->trees[i].parents[node]);
            EXPECT_TRUE(fabs(tree->scores[node] - expected->trees[i].scores[node]) <= slack);
        }
    }
}

static void both_forms_tap_the_same_layers_and_draft_the_same_trees(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(PAIRS); i++) {
        drafts expected = draft_with(PAIRS[i], "drafter", false);
        drafts found = draft_with(PAIRS[i], "speculators", false);
        EXPECT_EQUAL(found.pair.config.taps.count, expected.pair.config.taps.count);
        for (int tap = 0; tap < found.pair.config.taps.count; tap++) {
            EXPECT_EQUAL(found.pair.config.taps.layers[tap], expected.pair.config.taps.layers[tap]);
        }
        expect_same_trees(&found, &expected, 0);
        end_case();
    }
}

static void a_reduced_vocabulary_drafts_as_if_the_other_tokens_were_banned(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(PAIRS); i++) {
        drafts expected = draft_with(PAIRS[i], "drafter", true);
        drafts found = draft_with(PAIRS[i], "reduced", false);
        expect_same_trees(&found, &expected, 1e-3);
        const float *whole = read_draft_logits(&expected.pair, 1);
        const float *reduced = read_draft_logits(&found.pair, 1);
        int vocabulary = found.pair.target.config->vocabulary;
        for (int at = 0; at < (found.pair.config.block - 1) * vocabulary; at++) {
            EXPECT_TRUE(is_kept(at % vocabulary) ? fabsf(reduced[at] - whole[at]) < 1e-3F : reduced[at] == -FLT_MAX);
        }
        end_case();
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(both_forms_tap_the_same_layers_and_draft_the_same_trees),
        HARNESS_TEST(a_reduced_vocabulary_drafts_as_if_the_other_tokens_were_banned),
    };
    return run_on_device(argc, argv, DEFAULT_KERNELS, tests, COUNT_OF(tests));
}
