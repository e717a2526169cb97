/* Weights that the loader makes: a drafter's quantised ones, random ones from a config alone, and unpacked ones. */
#include "common/weights/weight.h"
#include "tests/model/pair.h"

#include <math.h>
#include <stdlib.h>

enum {
    CONTEXT_ROWS = 20
};

static double relative_distance(const float *actual, const float *expected, int count) {
    double error = 0;
    double length = 0;
    for (int i = 0; i < count; i++) {
        error += pow(actual[i] - expected[i], 2);
        length += pow(expected[i], 2);
    }
    return sqrt(error / length);
}

static int logit_count(const test_pair *pair) {
    return (pair->config.block - 1) * pair->target.config->vocabulary;
}

/* After the same random context for every pair of one size. */
static float *draft_logits(const test_pair *pair) {
    restart_random();
    const float *features =
        random_floats((size_t)CONTEXT_ROWS * pair->config.taps.count * pair->config.decoder.hidden, 1);
    ts_context_item context = context_item(pair, new_sequence(ts_dflash_pages(pair->drafter)), features, CONTEXT_ROWS);
    ts_draft_tree tree;
    EXPECT_OK(ts_dflash_extend(pair->drafter, &context, 1));
    EXPECT_OK(ts_dflash_draft(pair->drafter, &(ts_draft_item){context.sequence, 5, 15}, 1, &tree));
    EXPECT_EQUAL(tree.nodes, 16);
    return read_draft_logits(pair, 0);
}

static void a_quantised_drafters_logits_are_near_the_stored_ones(void **state) {
    (void)state;
    static const struct {
        int bits;
        double least, most;
    } distances[] = {{16, 0, 0}, {8, 1e-4, 0.03}, {4, 0.01, 0.3}};
    for (ts_dtype dtype = TS_F32; dtype <= TS_BF16; dtype++, end_case()) {
        test_pair stored = open_pair("refs/demo/target", "refs/demo/drafter", dtype);
        const float *expected = draft_logits(&stored);
        for (int i = 0; i < COUNT_OF(distances); i++) {
            name_case("%d bits in %s", distances[i].bits, ts_dtype_name(dtype));
            test_pair pair = open_quantised_pair("refs/demo/target", "refs/demo/drafter", dtype, distances[i].bits);
            double distance = relative_distance(draft_logits(&pair), expected, logit_count(&pair));
            EXPECT(distance >= distances[i].least && distance <= distances[i].most, "the logits are off by %g",
                   distance);
        }
    }
}

static test_engine random_target(void) {
    return load_engine(open_config("refs/demo/target"), test_limits(TS_BF16));
}

static void expect_unit_size(const float *values, int count) {
    double squares = 0;
    for (int i = 0; i < count; i++) {
        squares += pow(values[i], 2);
    }
    EXPECT(squares > 0.7 * count && squares < 1.4 * count, "the mean square is %g", squares / count);
}

static void a_random_target_keeps_tokens_distinct(void **state) {
    (void)state;
    static const int32_t tokens[] = {3, 1000, 77, 2048, 9, 10, 4000, 512};
    test_engine target = random_target();
    ts_step_item item = {new_sequence(ts_engine_pages(target.engine)), tokens, .rows = COUNT_OF(tokens),
                         .outputs = COUNT_OF(tokens)};
    const float *logits = run_step(&target, &item, 1)->logits;
    int width = target.config->vocabulary;
    expect_unit_size(logits, item.rows * width);
    for (int row = 1; row < item.rows; row++) { /* unrelated rows are the root of 2 apart */
        EXPECT_TRUE(relative_distance(logits + row * width, logits + (row - 1) * width, width) > 1.15);
    }
}

static void a_random_drafter_drafts_at_every_width_and_no_other(void **state) {
    (void)state;
    test_pair pair = {.target = random_target()};
    ts_dflash_setup setup = {open_config("refs/demo/drafter"), &pair.config, open_config("refs/demo/target"),
                             pair.target.config, test_limits(TS_BF16)};
    EXPECT_OK(ts_dflash_config_read(setup.drafter, pair.target.config, 0, &pair.config));
    for (setup.weight_bits = 4; setup.weight_bits <= 16; setup.weight_bits *= 2) {
        name_case("%d bits", setup.weight_bits);
        pair.drafter = load_drafter(&setup);
        ts_dflash_fill_cache(pair.drafter, 1);
        expect_unit_size(draft_logits(&pair), logit_count(&pair));
    }
    EXPECT_EQUAL(ts_dflash_create(test_device(), &setup, &pair.drafter), TS_INVALID);
}

/* Of three rows, only the second is sound. */
static void expect_nan_rows(ts_weight weight) {
    for (int expands = 0; expands <= 1; expands++) {
        weight.expands = expands;
        ts_matrix_rows rows;
        void *buffer;
        EXPECT_OK(ts_weight_decode(&weight, &rows, &buffer));
        for (int row = 0; row < 3; row++) {
            float last = expands ? ((const float *)rows.values)[(row + 1) * weight.columns - 1] : rows.factors[row];
            EXPECT_EQUAL(isnan(last) != 0, row != 1);
        }
        free(buffer);
    }
}

static void an_e4m3_nan_among_codes_or_scales_stays_nan(void **state) {
    (void)state;
    static const uint8_t codes[3][32] = {{[31] = 0x7f}, {[31] = 0xfe}, {[31] = 0xff}};
    static const float one = 1;
    ts_weight weight = {.rows = {.values = codes, .value_stride = sizeof *codes, .rows = 3},
                        .columns = 32,
                        .format = {.encoding = TS_FP8, .group_rows = 128, .group_columns = 128},
                        .scales = {(const char *)&one, TS_F32},
                        .activations = TS_F32};
    expect_nan_rows(weight);

    static const uint8_t scales[3][2] = {{0x38, 0x7f}, {0x38, 0x7e}, {0x38, 0xff}};
    weight.format = (ts_weight_format){.encoding = TS_FP4, .group_rows = 1, .group_columns = 16};
    weight.scales = (ts_table){(const char *)scales, TS_F8_E4M3, sizeof *scales, 1};
    expect_nan_rows(weight);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(a_quantised_drafters_logits_are_near_the_stored_ones),
        HARNESS_TEST(a_random_target_keeps_tokens_distinct),
        HARNESS_TEST(a_random_drafter_drafts_at_every_width_and_no_other),
        HARNESS_TEST(an_e4m3_nan_among_codes_or_scales_stays_nan),
    };
    return run_on_device(argc, argv, DEFAULT_KERNELS, tests, COUNT_OF(tests));
}
