/* The engine against the model bundles' golden tokens and logits, decoding plainly and with an oracle for a drafter. */
#include "tests/model/runner.h"
#include "tests/support/bundle.h"

static const char *const BUNDLES[] = {"model_yarn_int4.kdtr", "model_neox_groups.kdtr"};

typedef struct golden_run {
    test_engine model;
    ts_kv_sequence *sequence;
    const int32_t *tokens;
    const float *logits;
    int count, matched;
} golden_run;

/* Checks the tokens that a step chose, from its path's step `first` on. Its logits start at that step's row. */
static void expect_golden(golden_run *run, const stepped *result, int first) {
    int vocabulary = run->model.config->vocabulary;
    for (int i = first; i < result->length; i++, run->matched++) {
        EXPECT_TRUE(run->matched < run->count);
        expect_close(format_text("logits of token %d", run->matched),
                     result->logits + (result->path[i].node - first) * vocabulary,
                     run->logits + run->matched * vocabulary, vocabulary, MODEL_TOLERANCE);
        EXPECT_EQUAL(result->path[i].next.token, run->tokens[run->matched]);
    }
}

/* Decodes the whole golden text with trees that hold its next `depth` tokens. Returns the passes after the prefill. */
static int decode(const char *name, int depth) {
    name_case("%s", name);
    bundle source = open_bundle(name);
    golden_run run = {
        .model = open_engine(bundle_path(name), TS_F32),
        .tokens = int_field(&source, "golden_tokens"),
        .logits = float_field(&source, "golden_logits"),
        .count = (int)field(&source, "golden_tokens").count,
    };
    run.sequence = new_sequence(ts_engine_pages(run.model.engine));
    ts_step_item prompt = {run.sequence, int_field(&source, "prompt"), .rows = (int)field(&source, "prompt").count,
                           .outputs = 1};
    expect_golden(&run, run_step(&run.model, &prompt, 1), prompt.rows - 1);
    int passes = 0;
    for (; run.matched < run.count; passes++) {
        EXPECT_TRUE(run.matched + depth < run.count);
        ts_step_item tree = tree_around(&run.model, run.sequence, run.tokens + run.matched - 1, depth + 1);
        expect_golden(&run, run_step(&run.model, &tree, 1), 0);
    }
    end_case();
    return passes;
}

static void plain_decoding_gives_the_golden_tokens_and_logits(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(BUNDLES); i++) {
        EXPECT_EQUAL(decode(BUNDLES[i], 0), 64);
    }
}

static void an_oracle_drafter_gives_them_in_an_eighth_of_the_passes(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(BUNDLES); i++) {
        EXPECT_EQUAL(decode(BUNDLES[i], 7), 8);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(plain_decoding_gives_the_golden_tokens_and_logits),
        HARNESS_TEST(an_oracle_drafter_gives_them_in_an_eighth_of_the_passes),
    };
    return run_on_device(argc, argv, DEFAULT_AND_PORTABLE_KERNELS, tests, COUNT_OF(tests));
}
