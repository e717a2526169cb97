/* The CPU's tree builder and accept walk against brute force. tests/kernels holds the GPU's to the same references. */
#include "kernels/ops.h"
#include "tests/property/property.h"
#include "tests/property/sound_trees.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_DEPTHS = 5,
    MAX_K = 4,
    MAX_PREFIXES = 1 + 4 + 16 + 64 + 256 + 1024,
    VOCABULARY = 5,
};

static ts_device *device;

typedef struct candidates {
    int depths, k;
    int32_t tokens[MAX_DEPTHS * MAX_K]; /* [depths, k], as the log-probabilities */
    float logprobs[MAX_DEPTHS * MAX_K];
} candidates;

typedef struct tree {
    int nodes;
    int32_t tokens[TS_MAX_TREE_NODES], parents[TS_MAX_TREE_NODES];
    double scores[TS_MAX_TREE_NODES];
} tree;

/* Log-probabilities are multiples of `grain`. A power of two keeps their sums exact, and a coarse one makes ties. */
static candidates roll_candidates(dice *random, float grain) {
    candidates out = {.depths = roll(random, 1, MAX_DEPTHS), .k = roll(random, 1, MAX_K)};
    for (int depth = 0; depth < out.depths; depth++) {
        int first_token = roll(random, 0, VOCABULARY - 1);
        float logprob = 0;
        for (int rank = 0; rank < out.k; rank++) {
            logprob -= grain * (float)roll(random, 0, (int)(1.5F / grain));
            out.tokens[depth * out.k + rank] = (first_token + rank) % VOCABULARY;
            out.logprobs[depth * out.k + rank] = !one_in(random, 50) ? logprob : one_in(random, 2) ? NAN : -INFINITY;
        }
    }
    return out;
}

static int roll_size(dice *random) {
    return roll(random, 1, one_in(random, 8) ? TS_MAX_TREE_NODES : 40);
}

static void build(const candidates *from, int most_nodes, tree *out) {
    ts_span span = {.rows = most_nodes, .is_tree = 1};
    memset(out, 0, sizeof *out);
    ts_op_build_tree(device, &(ts_build_tree_params){.spans = &span,
                                                     .tokens = out->tokens,
                                                     .parents = out->parents,
                                                     .scores = out->scores,
                                                     .candidate_tokens = from->tokens,
                                                     .candidate_logprobs = from->logprobs,
                                                     .trees = 1,
                                                     .depths = from->depths,
                                                     .k = from->k});
    HOLDS(ts_device_sync(device) == TS_OK);
    HOLDS(span.rows >= 1 && span.rows <= most_nodes && span.outputs == span.rows);
    out->nodes = span.rows;
}

/* ---- Building ---- */

typedef struct prefix {
    char ranks[MAX_DEPTHS + 1]; /* a digit for each depth */
    double score;
} prefix;

/* Every path through the candidates, the empty one included. Returns how many. */
static int list_prefixes(const candidates *from, prefix *out) {
    int count = 1;
    out[0] = (prefix){0};
    for (int i = 0; i < count; i++) {
        int depth = (int)strlen(out[i].ranks);
        const float *logprobs = from->logprobs + depth * from->k;
        for (int rank = 0; depth < from->depths && rank < from->k && isfinite(logprobs[rank]); rank++) {
            out[count] = out[i];
            out[count].ranks[depth] = (char)('0' + rank);
            out[count++].score += logprobs[rank];
        }
    }
    return count;
}

static int compare_prefixes(const void *left, const void *right) {
    const prefix *a = left;
    const prefix *b = right;
    return a->score != b->score ? (a->score < b->score ? 1 : -1) : strcmp(a->ranks, b->ranks);
}

static void build_against_sorting(dice *random) {
    candidates from = roll_candidates(random, one_in(random, 2) ? 0.5F : 0x1p-16F);
    prefix best[MAX_PREFIXES];
    int count = list_prefixes(&from, best);
    qsort(best, (size_t)count, sizeof *best, compare_prefixes);
    int most_nodes = roll_size(random);
    tree built;
    build(&from, most_nodes, &built);
    HOLDS(built.nodes == (count < most_nodes ? count : most_nodes));
    for (int node = 0; node < built.nodes; node++) {
        HOLDS(built.scores[node] == best[node].score);
        int at = node;
        for (int depth = (int)strlen(best[node].ranks) - 1; depth >= 0; depth--, at = built.parents[at]) {
            HOLDS(at > 0 && built.tokens[at] == from.tokens[depth * from.k + best[node].ranks[depth] - '0']);
        }
        HOLDS(at == 0);
    }
}

static void a_tree_holds_the_best_prefixes_in_order(void **state) {
    (void)state;
    try_cases(3000, build_against_sorting);
}

static void cut_against_building(dice *random) {
    candidates from = roll_candidates(random, one_in(random, 2) ? 0.3F : 1e-6F);
    tree large, small;
    build(&from, roll_size(random), &large);
    int nodes = roll(random, 1, large.nodes);
    build(&from, nodes, &small);
    HOLDS(small.nodes == nodes);
    for (int node = 0; node < nodes; node++) {
        HOLDS(small.tokens[node] == large.tokens[node] && small.parents[node] == large.parents[node]);
        HOLDS(small.scores[node] == large.scores[node]);
    }
    ts_tree_batch message = {.sequence_ids = {&(uint64_t){1}, sizeof(uint64_t)},
                             .rounds = {&(uint32_t){0}, sizeof(uint32_t)},
                             .offsets = {(int32_t[]){0, nodes}, 2 * sizeof(int32_t)},
                             .tokens = {large.tokens, nodes * sizeof(int32_t)},
                             .parents = {large.parents, nodes * sizeof(int32_t)}};
    HOLDS(tree_is_sound(&message, 0, VOCABULARY));
}

static void a_cut_tree_is_the_best_smaller_tree(void **state) {
    (void)state;
    try_cases(3000, cut_against_building);
}

/* ---- Accepting ---- */

static int child_holding(const tree *searched, int parent, int32_t token) {
    for (int node = 1; node < searched->nodes; node++) {
        if (searched->parents[node] == parent && searched->tokens[node] == token) {
            return node;
        }
    }
    return -1;
}

/* Any sound tree, deep or bushy, in no best-first order. */
static void roll_tree(dice *random, tree *out) {
    int reach = one_in(random, 2) ? 3 : TS_MAX_TREE_NODES;
    out->nodes = 1;
    out->tokens[0] = roll(random, 0, VOCABULARY - 1);
    out->parents[0] = -1;
    for (int tries = roll_size(random) - 1; tries > 0; tries--) {
        int parent = roll(random, out->nodes > reach ? out->nodes - reach : 0, out->nodes - 1);
        int32_t token = roll(random, 0, VOCABULARY - 1);
        if (child_holding(out, parent, token) < 0) {
            out->parents[out->nodes] = parent;
            out->tokens[out->nodes++] = token;
        }
    }
}

/* Most nodes choose a child of theirs, so that paths get long. A few have failed, with token -1. */
static void roll_choices(dice *random, const tree *walked, ts_choice *out) {
    for (int node = 0; node < walked->nodes; node++) {
        out[node] = (ts_choice){roll(random, -1, VOCABULARY - 1), -(float)node};
        if (node > 0 && !one_in(random, 4)) {
            out[walked->parents[node]].token = walked->tokens[node];
        }
    }
}

/* Walks the first `nodes` of the tree. Returns the path's length. */
static int accept_path(const tree *walked, int nodes, const ts_choice *choices, ts_accepted *path) {
    ts_span span = {.rows = nodes, .is_tree = 1, .outputs = nodes};
    ts_batch batch = {.row_count = nodes,
                      .span_count = 1,
                      .max_context = nodes,
                      .spans = &span,
                      .tokens = walked->tokens,
                      .parents = walked->parents};
    int32_t length = 0;
    ts_op_accept(device, &(ts_accept_params){.paths = {&length, path}, .choices = choices, .batch = batch});
    HOLDS(ts_device_sync(device) == TS_OK);
    return length;
}

static void accept_against_searching(dice *random) {
    tree walked;
    ts_choice choices[TS_MAX_TREE_NODES];
    ts_accepted path[TS_MAX_TREE_NODES];
    roll_tree(random, &walked);
    roll_choices(random, &walked, choices);
    int length = accept_path(&walked, walked.nodes, choices, path);
    int step = 0;
    for (int node = 0; node >= 0; node = child_holding(&walked, node, choices[node].token), step++) {
        HOLDS(step < length && path[step].node == node);
        HOLDS(path[step].next.token == choices[node].token && path[step].next.logprob == choices[node].logprob);
    }
    HOLDS(step == length);
}

static void the_walk_follows_the_targets_choices(void **state) {
    (void)state;
    try_cases(3000, accept_against_searching);
}

/* The target's choice depends only on the path to a node, as a real one's does. */
static int accept_from_target(const candidates *from, int most_nodes, uint64_t target, ts_accepted *path) {
    tree built;
    build(from, most_nodes, &built);
    ts_choice choices[TS_MAX_TREE_NODES];
    uint64_t contexts[TS_MAX_TREE_NODES];
    for (int node = 0; node < built.nodes; node++) {
        dice context = {node == 0 ? target : contexts[built.parents[node]] + (uint64_t)built.tokens[node]};
        contexts[node] = roll_bits(&context);
        choices[node] = (ts_choice){roll(&context, 0, VOCABULARY - 1), 0};
    }
    return accept_path(&built, built.nodes, choices, path);
}

static int gains; /* cases in which the larger tree accepted more */

static void accept_from_two_sizes(dice *random) {
    candidates from = roll_candidates(random, 1e-3F);
    uint64_t target = roll_bits(random);
    int large = roll_size(random);
    ts_accepted short_path[TS_MAX_TREE_NODES], long_path[TS_MAX_TREE_NODES];
    int short_length = accept_from_target(&from, roll(random, 1, large), target, short_path);
    int long_length = accept_from_target(&from, large, target, long_path);
    HOLDS(long_length >= short_length);
    for (int step = 0; step < short_length; step++) {
        HOLDS(long_path[step].next.token == short_path[step].next.token);
    }
    gains += long_length > short_length;
}

static void a_larger_tree_never_accepts_less(void **state) {
    (void)state;
    try_cases(3000, accept_from_two_sizes);
    assert_true(gains >= 100);
}

int main(int argc, char **argv) {
    choose_seed(argc, argv);
    assert_ok(ts_device_create(&(ts_device_options){.kind = TS_DEVICE_CPU, .threads = 1}, &device));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tree_holds_the_best_prefixes_in_order),
        cmocka_unit_test(a_cut_tree_is_the_best_smaller_tree),
        cmocka_unit_test(the_walk_follows_the_targets_choices),
        cmocka_unit_test(a_larger_tree_never_accepts_less),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    ts_device_destroy(device);
    return failures;
}
