/* Routing, expert products and mixing: their values, and that a pick's bits ignore how other rows are routed. */
#include "kernels/ops.h"
#include "tests/kernels/matrices.h"

#include <math.h>
#include <string.h>

static const float ROUTING_SCALE = 2.5F;

typedef struct router {
    int experts, top_k, groups, kept_groups;
    bool normalize, softmax;
} router;

/* With `padded`, every fourth row is padding. */
static bool is_padding(bool padded, int row) {
    return padded && row % 4 == 1;
}

typedef struct routed {
    ts_routing routing;
    const int32_t *experts; /* copies on the host */
    const float *weights;
} routed;

static routed run_route(const router *rule, const float *logits, const float *bias, int rows, bool padded) {
    ts_row *row_info = HOST_ARRAY(ts_row, rows);
    for (int row = 0; row < rows; row++) {
        row_info[row].span = is_padding(padded, row) ? -1 : 0;
    }
    size_t bytes = sizeof(float) * rows * rule->top_k;
    ts_route_params params = {
        .routing = {rows, rule->experts, rule->top_k, device_poisoned(bytes), device_poisoned(bytes),
                    device_poisoned(ts_routing_plan_bytes(rows, rule->experts, rule->top_k))},
        .logits = upload(logits, sizeof(float) * rows * rule->experts),
        .bias = rule->softmax ? NULL : upload(bias, sizeof(float) * rule->experts),
        .row_info = padded ? upload(row_info, rows * sizeof *row_info) : NULL,
        .groups = rule->groups,
        .kept_groups = rule->kept_groups,
        .normalize = rule->normalize,
        .scale = ROUTING_SCALE,
        .softmax = rule->softmax,
    };
    ts_op_route(test_device(), &params);
    return (routed){params.routing, download(params.routing.experts, bytes), download(params.routing.weights, bytes)};
}

/* ---- Routing ---- */

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

/* Strikes out the best score and gives its index. Sets *unclear if float32 rounding could have chosen another. */
static int take_best(double *scores, int count, bool *unclear) {
    int best = 0;
    for (int i = 1; i < count; i++) {
        best = scores[i] > scores[best] ? i : best;
    }
    for (int i = 0; i < count; i++) {
        *unclear |= scores[i] != scores[best] && scores[best] - scores[i] < 1e-6;
    }
    scores[best] = -INFINITY;
    return best;
}

static void drop_worst_groups(const router *rule, double *biased, bool *unclear) {
    int size = rule->experts / rule->groups;
    double group_scores[TS_MAX_EXPERTS] = {0};
    for (int group = 0; group < rule->groups; group++) {
        const double *members = biased + group * size;
        double rest[TS_MAX_EXPERTS];
        bool either_will_do = false;
        memcpy(rest, members, size * sizeof *rest);
        group_scores[group] = members[take_best(rest, size, &either_will_do)];
        group_scores[group] += members[take_best(rest, size, &either_will_do)];
    }
    for (int kept = 0; kept < rule->kept_groups; kept++) {
        take_best(group_scores, rule->groups, unclear);
    }
    for (int expert = 0; expert < rule->experts; expert++) {
        biased[expert] = isinf(group_scores[expert / size]) ? biased[expert] : -INFINITY;
    }
}

/* Returns false if the row hangs on a near tie. */
static bool route_row(const router *rule, const float *logits, const float *bias, int32_t *experts, float *weights) {
    double scores[TS_MAX_EXPERTS] = {0};
    double biased[TS_MAX_EXPERTS] = {0};
    double exponentials = 0;
    bool unclear = false;
    for (int expert = 0; expert < rule->experts; expert++) {
        exponentials += exp((double)logits[expert]);
    }
    for (int expert = 0; expert < rule->experts; expert++) {
        scores[expert] = rule->softmax ? exp((double)logits[expert]) / exponentials : sigmoid(logits[expert]);
        biased[expert] = scores[expert] + (rule->softmax ? 0 : bias[expert]);
    }
    if (rule->groups > 1) {
        drop_worst_groups(rule, biased, &unclear);
    }
    double total = 0;
    for (int j = 0; j < rule->top_k; j++) {
        experts[j] = take_best(biased, rule->experts, &unclear);
        total += scores[experts[j]];
    }
    for (int j = 0; j < rule->top_k; j++) {
        weights[j] = (float)(ROUTING_SCALE * scores[experts[j]] / (rule->normalize ? total : 1));
    }
    return !unclear;
}

/* Neighbours 2i and 2i + 1 share a bias, and in even rows their logit too, so they tie. Biased scores are negative:
 * an excluded group must lose to them all the same. */
static void check_routing(const router *rule, int rows, bool padded) {
    name_case("top %d of %d in %d groups, %d rows", rule->top_k, rule->experts, rule->groups, rows);
    float *bias = HOST_ARRAY(float, rule->experts);
    for (int expert = 0; expert < rule->experts; expert++) {
        bias[expert] = expert % 2 ? bias[expert - 1] : 0.1F * random_float() - 1.5F;
    }
    int picks = rows * rule->top_k;
    float *logits = host_poisoned(sizeof(float) * rows * rule->experts);
    int32_t *experts = memset(HOST_ARRAY(int32_t, picks), -1, picks * sizeof *experts);
    float *weights = HOST_ARRAY(float, picks);
    for (int row = 0; row < rows; row++) {
        float *own = logits + row * rule->experts;
        for (bool done = is_padding(padded, row); !done;) {
            for (int expert = 0; expert < rule->experts; expert++) {
                own[expert] = expert % 2 && row % 2 == 0 ? own[expert - 1] : 2 * random_float();
            }
            done = route_row(rule, own, bias, experts + row * rule->top_k, weights + row * rule->top_k);
        }
    }
    routed actual = run_route(rule, logits, bias, rows, padded);
    expect_same_ints("experts", actual.experts, experts, picks);
    for (int pick = 0; pick < picks; pick++) {
        if (experts[pick] >= 0) {
            expect_close("weight", actual.weights + pick, weights + pick, 1, (tolerance){0, 1e-5F});
        }
    }
    end_case();
}

static void check_rules(const router *rules, int rule_count) {
    for (int i = 0; i < rule_count; i++) {
        check_routing(&rules[i], 1, false);
        static const int counts[] = {2, 16, 17, 64, 65, 300}; /* on both sides of what one kernel can plan */
        for (int count = 0; count < COUNT_OF(counts); count++) {
            check_routing(&rules[i], counts[count], true);
        }
    }
}

static void routing_picks_by_biased_score_and_weighs_by_score(void **state) {
    (void)state;
    static const router rules[] = {
        {1, 1, 1, 1, true},   {5, 5, 1, 1, false},
        {6, 3, 3, 2, true},   {33, 4, 3, 1, false},
        {64, 6, 1, 1, true},  {256, 8, 8, 4, true},
        {384, 8, 1, 1, true}, {TS_MAX_EXPERTS, TS_MAX_EXPERTS_PER_ROW, 64, 5, true},
    };
    check_rules(rules, COUNT_OF(rules));
}

static void softmax_routing_picks_and_weighs_by_probability(void **state) {
    (void)state;
    static const router rules[] = {
        {1, 1, 1, 1, false, true}, {5, 5, 1, 1, true, true}, {128, 8, 1, 1, true, true}, {300, 3, 1, 1, false, true}};
    check_rules(rules, COUNT_OF(rules));
}

static void softmax_routing_takes_logits_whose_exponentials_overflow(void **state) {
    (void)state;
    static const float logits[] = {-500, 1000, 1000, 0};
    for (int normalize = 0; normalize < 2; normalize++) {
        routed actual = run_route(&(router){4, 3, 1, 1, normalize, true}, logits, NULL, 1, false);
        expect_same_ints("experts", actual.experts, (const int32_t[]){1, 2, 3}, 3);
        expect_same_bits("weights", actual.weights, (const float[]){ROUTING_SCALE / 2, ROUTING_SCALE / 2, 0}, 3);
    }
}

/* ---- Products and mixing ---- */

/* The first `favourites` experts take far more than their share, and the last gets nothing if top_k allows. */
static routed route_randomly(int experts, int top_k, int rows, int favourites, bool padded) {
    float *bias = HOST_ARRAY(float, experts);
    for (int expert = 0; expert < favourites; expert++) {
        bias[expert] = 0.9F;
    }
    bias[experts - 1] = -2;
    return run_route(&(router){experts, top_k, 1, 1, true}, random_floats(rows * experts, 1), bias, rows, padded);
}

static float *run_expert_matmul(const test_matrix *matrix, const routed *picks, ts_view in, bool in_by_pick,
                                ts_dtype out_dtype) {
    table out = blank_table(out_dtype, picks->routing.rows * picks->routing.top_k, matrix->shape.outputs);
    ts_device_info before = *ts_device_describe(test_device());
    ts_op_expert_matmul(test_device(),
                        &(ts_expert_matmul_params){out.view, in, matrix->matrix, picks->routing, in_by_pick});
    float *values = read_table(&out);
    expect_kernels_since(&before, suits_tensor_cores(&matrix->shape));
    return values;
}

static void check_products(const test_matrix *matrix, int top_k, int rows, bool in_by_pick, ts_dtype out_dtype) {
    const ts_matrix_shape *shape = &matrix->shape;
    name_case("%s; top %d, %d rows%s", describe_matrix(shape), top_k, rows, in_by_pick ? ", by pick" : "");
    routed picks = route_randomly(shape->count, top_k, rows, 1, true);
    table in = random_table(shape->activations, in_by_pick ? rows * top_k : rows, shape->inputs);
    const float *actual = run_expert_matmul(matrix, &picks, in.view, in_by_pick, out_dtype);
    for (int pick = 0; pick < rows * top_k; pick++) {
        if (!is_padding(true, pick / top_k)) {
            expect_product(format_text("pick %d", pick), matrix, picks.experts[pick],
                           in.values + (in_by_pick ? pick : pick / top_k) * shape->inputs,
                           actual + pick * shape->outputs, out_dtype);
        }
    }
}

static const struct {
    ts_matrix_shape shape;
    int top_k;
    bool tuned_gpu_only; /* too slow elsewhere */
} STACKS[] = {
    {{5, 13, 50, true, TS_MATRIX_FORMAT(TS_PLAIN, TS_F32), TS_F32}, 2, false},
    {{6, 50, 13, false, TS_MATRIX_FORMAT(TS_PLAIN, TS_F16), TS_BF16}, 3, false},
    {{8, 20, 64, true, TS_MATRIX_FORMAT(TS_INT4, TS_BF16), TS_F32}, 2, false},
    {{8, 32, 96, false, TS_MATRIX_FORMAT(TS_INT4, TS_F16), TS_BF16}, 2, false},
    {{8, 64, 128, true, TS_MATRIX_FORMAT(TS_PLAIN, TS_BF16), TS_BF16}, 2, false},
    {{16, 96, 64, true, TS_MATRIX_FORMAT(TS_INT4, TS_BF16), TS_BF16}, 4, false},
    {{384, 32, 32, false, TS_MATRIX_FORMAT(TS_INT4, TS_BF16), TS_BF16}, 8, false},
    {{4, 288, 7168, true, TS_MATRIX_FORMAT(TS_INT4, TS_BF16), TS_BF16}, 2, true},
    {{4, 7168, 320, false, TS_MATRIX_FORMAT(TS_INT4, TS_BF16), TS_BF16}, 2, true},
    {{3, 512, 2048, false, TS_MATRIX_FORMAT(TS_INT4, TS_BF16), TS_BF16}, 2, true},
    {{8, 20, 64, true, TS_MATRIX_FORMAT(TS_INT8, TS_F16), TS_F32}, 2, false},
    {{16, 96, 96, false, TS_MATRIX_FORMAT(TS_INT8, TS_BF16), TS_BF16}, 4, false},
    {{16, 96, 96, false, TS_MATRIX_FORMAT(TS_UINT4, TS_F32), TS_BF16}, 4, false},
    {{16, 96, 160, true, TS_MATRIX_FORMAT(TS_FP8, TS_F32), TS_BF16}, 4, false},
    {{16, 96, 160, true, TS_MATRIX_FORMAT(TS_FP4, TS_F32), TS_BF16}, 4, false},
    {{4, 288, 7168, true, TS_MATRIX_FORMAT(TS_FP4, TS_F32), TS_BF16}, 2, true},
    {{3, 64, 7168, true, TS_MATRIX_FORMAT(TS_INT8, TS_BF16), TS_BF16}, 2, true},
};

static bool runs_here(int stack) {
    return !STACKS[stack].tuned_gpu_only || (on_gpu() && !on_portable_kernels());
}

static void expert_products_match_the_reference(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(STACKS); i++, end_case()) {
        if (runs_here(i)) {
            test_matrix matrix = random_matrix(STACKS[i].shape);
            check_products(&matrix, STACKS[i].top_k, 1, false, TS_F32);
            check_products(&matrix, STACKS[i].top_k, 19, true, TS_BF16);
            check_products(&matrix, STACKS[i].top_k, 300, i % 2, TS_F32);
        }
    }
}

/* The first `rows` rows go through a routing of their own. Where it shares a pick with `all`, the bits must agree. */
static void expect_same_picks(const test_matrix *matrix, ts_view in, const routed *all, const float *expected,
                              int rows) {
    int top_k = all->routing.top_k;
    int outputs = matrix->shape.outputs;
    name_case("%s; %d rows against %d", describe_matrix(&matrix->shape), rows, all->routing.rows);
    routed some = route_randomly(matrix->shape.count, top_k, rows, rows % 2 ? top_k : 1, rows > 2);
    const float *actual = run_expert_matmul(matrix, &some, in, false, TS_F32);
    int shared = 0;
    for (int pick = 0; pick < rows * top_k; pick++) {
        for (int other = pick / top_k * top_k; other / top_k == pick / top_k; other++) {
            if (some.experts[pick] == all->experts[other]) {
                expect_same_bits("product", actual + pick * outputs, expected + other * outputs, outputs);
                shared++;
            }
        }
    }
    EXPECT_TRUE(shared > 0);
}

static void a_pick_is_the_same_under_any_routing(void **state) {
    (void)state;
    static const int counts[] = {1, 2, 8, 9, 17, 32, 65, 150};
    for (int i = 0; i < COUNT_OF(STACKS); i++, end_case()) {
        if (runs_here(i)) {
            test_matrix matrix = random_matrix(STACKS[i].shape);
            table in = random_table(matrix.shape.activations, 300, matrix.shape.inputs);
            routed all = route_randomly(matrix.shape.count, STACKS[i].top_k, in.rows, 1, false);
            const float *expected = run_expert_matmul(&matrix, &all, in.view, false, TS_F32);
            for (int c = 0; c < COUNT_OF(counts); c++) {
                expect_same_picks(&matrix, in.view, &all, expected, counts[c]);
            }
        }
    }
}

static void check_narrowed(const ts_matrix_shape *shape, const test_matrix *members, int rows) {
    enum {
        TOP_K = 3
    };
    name_case("%s, narrowed to [%d, %d]; %d rows", describe_matrix(shape), shape->narrow.outputs, shape->narrow.inputs,
              rows);
    routed picks = route_randomly(shape->count, TOP_K, rows, 0, false);
    table in = random_table(shape->activations, rows, shape->inputs);
    const float *actual = run_expert_matmul(&(test_matrix){*shape, members->matrix}, &picks, in.view, false, TS_F32);
    for (int pick = 0; pick < rows * TOP_K; pick++) {
        const test_matrix *member = &members[picks.experts[pick]];
        const float *out = actual + pick * shape->outputs;
        expect_product("product", member, 0, in.values + pick / TOP_K * shape->inputs, out, TS_F32);
        expect_untouched("missing outputs", out + member->shape.outputs, shape->outputs - member->shape.outputs);
    }
}

/* The slices that ranks get where an expert's width does not divide among them. */
static void narrow_members_use_only_their_own_size(void **state) {
    (void)state;
    static const ts_matrix_shape shapes[] = {
        {9, 320, 256, true, TS_MATRIX_FORMAT(TS_INT4, TS_BF16), TS_BF16, {7, 3, 1, 288, 256}},
        {9, 96, 320, false, TS_MATRIX_FORMAT(TS_INT4, TS_BF16), TS_BF16, {7, 6, 2, 96, 288}},
        {8, 32, 64, true, TS_MATRIX_FORMAT(TS_INT4, TS_BF16), TS_BF16, {7, 2, 3, 0, 64}},
        {8, 64, 32, false, TS_MATRIX_FORMAT(TS_PLAIN, TS_BF16), TS_BF16, {7, 2, 3, 64, 0}},
        {6, 14, 50, true, TS_MATRIX_FORMAT(TS_PLAIN, TS_F16), TS_F32, {3, 1, 2, 13, 50}},
        {6, 50, 64, false, TS_MATRIX_FORMAT(TS_INT4, TS_F32), TS_F32, {3, 2, 1, 50, 32}},
        {9, 320, 256, true, TS_MATRIX_FORMAT(TS_FP4, TS_F32), TS_BF16, {7, 3, 1, 288, 256}},
        {9, 96, 320, false, TS_MATRIX_FORMAT(TS_FP8, TS_F32), TS_BF16, {7, 6, 2, 96, 288}},
        {9, 96, 320, false, TS_MATRIX_FORMAT(TS_INT8, TS_BF16), TS_BF16, {7, 6, 2, 96, 288}},
    };
    for (int i = 0; i < COUNT_OF(shapes); i++, end_case()) {
        const test_matrix *members = random_narrowed_stack(shapes[i]);
        for (int rows = 3; rows < 100; rows *= 3) {
            check_narrowed(&shapes[i], members, rows);
        }
    }
}

static void a_row_of_nan_is_routed_within_bounds_and_spoils_no_other(void **state) {
    (void)state;
    test_matrix matrix =
        random_matrix((ts_matrix_shape){8, 32, 64, false, TS_MATRIX_FORMAT(TS_INT4, TS_BF16), TS_BF16});
    for (int groups = 1; groups <= 4; groups += 3) {
        float *logits = memset(random_floats(2 * 8, 1), 0xff, 8 * sizeof(float));
        float *values = memset(random_floats(2 * 64, 1), 0xff, 64 * sizeof(float));
        routed picks = run_route(&(router){8, 2, groups, 1, true}, logits, HOST_ARRAY(float, 8), 2, false);
        table in = table_of(TS_BF16, 2, 64, values);
        const float *actual = run_expert_matmul(&matrix, &picks, in.view, false, TS_F32);
        for (int j = 0; j < 2; j++) {
            EXPECT(picks.experts[j] >= -1 && picks.experts[j] < 8, "NaN went to expert %d", picks.experts[j]);
            expect_product("the sound row", &matrix, picks.experts[2 + j], in.values + 64, actual + (2 + j) * 32,
                           TS_F32);
        }
    }
}

static void check_mixing(int rows, int top_k, int width, ts_dtype dtype, bool accumulate) {
    name_case("%d rows of %d %s values, top %d%s", rows, width, ts_dtype_name(dtype), top_k,
              accumulate ? ", added" : "");
    routed picks = route_randomly(16, top_k, rows, 0, true);
    table products = random_table(dtype, rows * top_k, width);
    size_t bytes = sizeof(float) * rows * width;
    float *expected = random_floats((size_t)rows * width, accumulate ? 1 : 0);
    float *out = accumulate ? upload(expected, bytes) : device_poisoned(bytes);
    ts_op_mix_experts(test_device(), &(ts_mix_experts_params){out, products.view, picks.routing, width, accumulate});
    const float *actual = download(out, bytes);
    for (int row = 0; row < rows; row++, actual += width, expected += width) {
        if (!is_padding(true, row)) {
            for (int i = 0; i < top_k * width; i++) {
                expected[i % width] +=
                    picks.weights[row * top_k + i / width] * products.values[row * top_k * width + i];
            }
            expect_close(format_text("row %d", row), actual, expected, width, stored_within(TS_F32, 5e-6F));
        }
    }
    end_case();
}

static void mixing_adds_the_weighted_picks(void **state) {
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        ts_dtype dtype = variant % 2 ? TS_BF16 : TS_F32;
        check_mixing(1, 1, 1, dtype, variant / 2);
        check_mixing(300, 3, 50, dtype, variant / 2);
        check_mixing(6, 8, 7168, dtype, variant / 2);
        check_mixing(3, 11, 1028, dtype, variant / 2);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(routing_picks_by_biased_score_and_weighs_by_score),
        HARNESS_TEST(softmax_routing_picks_and_weighs_by_probability),
        HARNESS_TEST(softmax_routing_takes_logits_whose_exponentials_overflow),
        HARNESS_TEST(expert_products_match_the_reference),
        HARNESS_TEST(a_pick_is_the_same_under_any_routing),
        HARNESS_TEST(narrow_members_use_only_their_own_size),
        HARNESS_TEST(a_row_of_nan_is_routed_within_bounds_and_spoils_no_other),
        HARNESS_TEST(mixing_adds_the_weighted_picks),
    };
    return run_on_device(argc, argv, DEFAULT_AND_PORTABLE_KERNELS, tests, COUNT_OF(tests));
}
