/* The tree builder and the acceptor against the references, apart and chained on the device. */
#include "kernels/ops.h"
#include "tests/support/batches.h"
#include "tests/support/bundle.h"
#include "tests/support/values.h"

/* A case of trees.kdtr. The arrays of nodes hold one tree after another. */
typedef struct tree_case {
    const bundle *source;
    int trees, depths, k;
    const int32_t *sizes, *tokens, *parents, *choices;
    test_batch laid_out;
} tree_case;

/* The batch holds the finished trees, or else only their roots, with room for their budgets. */
static tree_case read_case(const bundle *source, bool finished) {
    ts_kdtr_array candidates = field(source, "candidate_tokens");
    tree_case out = {
        .source = source,
        .trees = (int)candidates.shape[0],
        .depths = (int)candidates.shape[1],
        .k = (int)candidates.shape[2],
        .sizes = int_field(source, "sizes"),
        .tokens = int_field(source, "tokens"),
        .parents = int_field(source, "parents"),
        .choices = int_field(source, "choices"),
    };
    span_plan *plans = HOST_ARRAY(span_plan, out.trees);
    for (int t = 0, first = 0; t < out.trees; first += out.sizes[t++]) {
        plans[t] = (span_plan){10 * t, out.sizes[t], .parents = out.parents + first, .tokens = out.tokens + first};
        if (!finished) {
            int rows = int_field(source, "budgets")[t] + 1;
            int32_t *root = host_poisoned(rows * sizeof *root);
            root[0] = out.tokens[first];
            plans[t] = (span_plan){10 * t, rows, .parents = host_poisoned(rows * sizeof(int32_t)), .tokens = root};
        }
    }
    out.laid_out = make_batch(plans, out.trees, true);
    return out;
}

static void *upload_field(const bundle *source, const char *name) {
    ts_kdtr_array array = field(source, name);
    return upload(array.data, array.bytes);
}

static ts_build_tree_params build_params(const tree_case *test) {
    const ts_batch *batch = &test->laid_out.batch;
    return (ts_build_tree_params){
        .spans = (ts_span *)batch->spans,
        .tokens = (int32_t *)batch->tokens,
        .parents = (int32_t *)batch->parents,
        .scores = device_poisoned(batch->row_count * sizeof(double)),
        .candidate_tokens = upload_field(test->source, "candidate_tokens"),
        .candidate_logprobs = upload_field(test->source, "candidate_logprobs"),
        .trees = test->trees,
        .depths = test->depths,
        .k = test->k,
    };
}

static void expect_trees(const tree_case *test, const ts_build_tree_params *built) {
    size_t rows = test->laid_out.batch.row_count;
    const ts_span *spans = download(built->spans, test->trees * sizeof *spans);
    const int32_t *tokens = download(built->tokens, rows * sizeof *tokens);
    const int32_t *parents = download(built->parents, rows * sizeof *parents);
    const double *scores = download(built->scores, rows * sizeof *scores);
    const double *expected_scores = double_field(test->source, "scores");
    for (int t = 0, first = 0; t < test->trees; first += test->sizes[t++]) {
        int row = test->laid_out.spans[t].first_row;
        EXPECT_EQUAL(spans[t].rows, test->sizes[t]);
        EXPECT_EQUAL(spans[t].outputs, test->sizes[t]);
        expect_same_ints(format_text("tree %d's tokens", t), tokens + row, test->tokens + first, test->sizes[t]);
        expect_same_ints(format_text("tree %d's parents", t), parents + row, test->parents + first, test->sizes[t]);
        for (int node = 0; node < test->sizes[t]; node++) {
            EXPECT(scores[row + node] == expected_scores[first + node], "tree %d, node %d: score %a, not %a", t, node,
                   scores[row + node], expected_scores[first + node]);
        }
    }
}

static void the_builder_is_bit_exact(void **state) {
    (void)state;
    int count = 0;
    for (bundle cases = open_bundle("trees.kdtr"); next_case(&cases); count++) {
        tree_case test = read_case(&cases, false);
        ts_build_tree_params params = build_params(&test);
        ts_op_build_tree(test_device(), &params);
        expect_trees(&test, &params);
    }
    EXPECT_TRUE(count >= 11);
}

static ts_paths run_accept(const test_batch *laid_out, const ts_choice *choices) {
    ts_paths paths = {
        .lengths = device_poisoned(laid_out->batch.span_count * sizeof(int32_t)),
        .steps = device_poisoned(laid_out->batch.row_count * sizeof(ts_accepted)),
    };
    ts_op_accept(test_device(), &(ts_accept_params){paths, choices, laid_out->batch});
    return paths;
}

static ts_paths download_paths(const test_batch *laid_out, ts_paths paths) {
    return (ts_paths){download(paths.lengths, laid_out->batch.span_count * sizeof(int32_t)),
                      download(paths.steps, laid_out->batch.row_count * sizeof(ts_accepted))};
}

/* What the accepted paths have covered. */
typedef struct coverage {
    uint32_t lengths; /* a bit for each */
    int later_children;
} coverage;

static bool has_elder_sibling(const int32_t *parents, int node) {
    for (int other = 1; other < node; other++) {
        if (parents[other] == parents[node]) {
            return true;
        }
    }
    return false;
}

static void expect_paths(const tree_case *test, ts_paths on_device, coverage *seen) {
    ts_paths paths = download_paths(&test->laid_out, on_device);
    const int32_t *expected_nodes = int_field(test->source, "steps");
    expect_same_ints("lengths", paths.lengths, int_field(test->source, "lengths"), test->trees);
    for (int t = 0, first = 0; t < test->trees; first += test->sizes[t++]) {
        const ts_accepted *steps = paths.steps + test->laid_out.spans[t].first_row;
        seen->lengths |= 1U << paths.lengths[t];
        for (int i = 0; i < paths.lengths[t]; i++) {
            EXPECT_EQUAL(steps[i].node, *expected_nodes++);
            EXPECT_EQUAL(steps[i].next.token, test->choices[first + steps[i].node]);
            seen->later_children += has_elder_sibling(test->parents + first, steps[i].node);
        }
    }
}

static void expect_covered(coverage seen) {
    name_case("all cases");
    EXPECT((seen.lengths & 0x1fe) == 0x1fe, "some length from 1 to 8 was never accepted: %#x", seen.lengths);
    EXPECT_TRUE(seen.later_children > 0);
}

/* The case's choices, by output. */
static ts_choice *choices_of(const tree_case *test) {
    ts_choice *choices = HOST_ARRAY(ts_choice, test->laid_out.outputs);
    for (int t = 0, first = 0; t < test->trees; first += test->sizes[t++]) {
        for (int node = 0; node < test->sizes[t]; node++) {
            choices[test->laid_out.spans[t].first_output + node].token = test->choices[first + node];
        }
    }
    return choices;
}

static const ts_choice *upload_choices(const tree_case *test) {
    return upload(choices_of(test), test->laid_out.outputs * sizeof(ts_choice));
}

static void the_acceptor_follows_the_choices(void **state) {
    (void)state;
    coverage seen = {0};
    for (bundle cases = open_bundle("trees.kdtr"); next_case(&cases);) {
        tree_case test = read_case(&cases, true);
        expect_paths(&test, run_accept(&test.laid_out, upload_choices(&test)), &seen);
    }
    expect_covered(seen);
}

static void build_and_accept_chain_on_the_device(void **state) {
    (void)state;
    coverage seen = {0};
    for (bundle cases = open_bundle("trees.kdtr"); next_case(&cases);) {
        tree_case test = read_case(&cases, false);
        const ts_choice *choices = upload_choices(&test);
        ts_build_tree_params params = build_params(&test);
        ts_op_build_tree(test_device(), &params);
        expect_paths(&test, run_accept(&test.laid_out, choices), &seen);
    }
    expect_covered(seen);
}

/* From the drafter's logits to the accepted paths, with the target's logits peaking at the case's choices. */
static void run_round(const tree_case *test, coverage *seen) {
    const test_batch *laid_out = &test->laid_out;
    int vocabulary = *int_field(test->source, "vocabulary");
    const ts_choice *wanted = choices_of(test);
    float *target_logits = random_floats((size_t)laid_out->outputs * vocabulary, 1);
    for (int output = 0; output < laid_out->outputs; output++) {
        target_logits[output * vocabulary + wanted[output].token] = 5;
    }
    size_t candidate_bytes = field(test->source, "candidate_tokens").bytes;
    ts_top_k_params top_k = {device_poisoned(candidate_bytes),
                             device_poisoned(candidate_bytes),
                             upload_field(test->source, "draft_logits"),
                             test->trees * test->depths,
                             vocabulary,
                             test->k};
    ts_build_tree_params build = build_params(test);
    build.candidate_tokens = top_k.tokens;
    build.candidate_logprobs = top_k.logprobs;
    ts_choose_params choose = {
        .choices = device_poisoned(laid_out->outputs * sizeof(ts_choice)),
        .logits = upload(target_logits, sizeof(float) * laid_out->outputs * vocabulary),
        .output_rows = upload(laid_out->output_rows, laid_out->outputs * sizeof(int32_t)),
        .batch = laid_out->batch,
        .outputs = laid_out->outputs,
        .vocabulary = vocabulary,
    };
    ts_op_top_k(test_device(), &top_k);
    ts_op_build_tree(test_device(), &build);
    ts_op_layout(test_device(), &laid_out->batch);
    ts_op_choose(test_device(), &choose);
    expect_paths(test, run_accept(laid_out, choose.choices), seen);
}

static void a_whole_round_chains_on_the_device(void **state) {
    (void)state;
    coverage seen = {0};
    for (bundle cases = open_bundle("trees.kdtr"); next_case(&cases);) {
        if (has_field(&cases, "draft_logits")) {
            tree_case test = read_case(&cases, false);
            run_round(&test, &seen);
        }
    }
    EXPECT_TRUE(seen.later_children > 0);
}

static void chains_are_accepted_whole_and_a_failed_choice_ends_a_walk(void **state) {
    (void)state;
    const span_plan plans[] = {
        {.rows = 300, .outputs = 2},
        {.rows = 3, .parents = (const int32_t[]){-1, 0, 1}, .tokens = (const int32_t[]){4, 5, 6}},
        {.rows = 0},
        {.rows = 2, .outputs = 0},
        {.rows = 1, .outputs = 1},
    };
    static const ts_choice choices[] = {{7, -1}, {8, -2}, {5, -3}, {-1, 0}, {9, -4}, {3, -5}};
    test_batch laid_out = make_batch(plans, COUNT_OF(plans), true);
    ts_paths paths = download_paths(&laid_out, run_accept(&laid_out, upload(choices, sizeof choices)));
    expect_same_ints("lengths", paths.lengths, (const int32_t[]){300, 2, 0, 2, 1}, COUNT_OF(plans));
    for (int s = 0; s < COUNT_OF(plans); s++) {
        const ts_span *span = &laid_out.spans[s];
        for (int i = 0; i < paths.lengths[s]; i++) {
            ts_accepted step = paths.steps[span->first_row + i];
            int output = i - (span->rows - span->outputs);
            EXPECT_EQUAL(step.node, i);
            EXPECT_EQUAL(step.next.token, output < 0 ? -1 : choices[span->first_output + output].token);
            EXPECT_TRUE(output < 0 || step.next.logprob == choices[span->first_output + output].logprob);
        }
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(the_builder_is_bit_exact),
        HARNESS_TEST(the_acceptor_follows_the_choices),
        HARNESS_TEST(build_and_accept_chain_on_the_device),
        HARNESS_TEST(a_whole_round_chains_on_the_device),
        HARNESS_TEST(chains_are_accepted_whole_and_a_failed_choice_ends_a_walk),
    };
    return run_on_device(argc, argv, DEFAULT_AND_PORTABLE_KERNELS, tests, COUNT_OF(tests));
}
