/* Lookup's candidates in a model's tree. */
#include "drafter_svc/drafters/merge.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

enum {
    ROOM = 1 << 15,
    BUDGET = 24,
    GUESS = 900000, /* The model's tokens are from here on, and in no text. */
};

typedef struct drafted_text {
    ts_merger *merger;
    ts_merged_seq *seq;
    ts_buffer text;
    int32_t tokens[ROOM];
} drafted_text;

static int set_up(void **state) {
    drafted_text *self = *state = test_calloc(1, sizeof *self);
    self->text.data = self->tokens;
    assert_int_equal(ts_merger_create(&self->merger), TS_OK);
    self->seq = ts_merger_open(self->merger, &(ts_draft_seq){&self->text, ROOM});
    return self->seq == NULL;
}

static int tear_down(void **state) {
    drafted_text *self = *state;
    ts_merger_close(self->merger, self->seq);
    ts_merger_destroy(self->merger);
    test_free(self);
    return 0;
}

static void add_run(drafted_text *self, int32_t first, int count) {
    for (int i = 0; i < count; i++, self->text.bytes += sizeof(int32_t)) {
        self->tokens[self->text.bytes / sizeof(int32_t)] = first + i;
    }
}

/* The model offers `best` at 0.6, with one child, and another token at 0.3. */
static ts_draft_tree merged(drafted_text *self, int32_t best) {
    static ts_tree_room own = {.tokens = {0, 0, GUESS + 1, GUESS + 2}, .parents = {-1, 0, 1, 0}};
    own.tokens[0] = self->tokens[self->text.bytes / sizeof(int32_t) - 1];
    own.tokens[1] = best;
    own.scores[1] = log(0.6);
    own.scores[2] = log(0.4);
    own.scores[3] = log(0.3);
    ts_draft_tree tree = {4, own.tokens, own.parents, own.scores};
    ts_merger_improve(self->merger, self->seq, &(ts_draft_query){.budget = BUDGET}, 0, &tree);
    assert_in_range(tree.nodes, 4, BUDGET + 1);
    for (int node = 1; node < tree.nodes; node++) {
        assert_in_range(tree.parents[node], 0, node - 1);
        assert_true(tree.scores[node] <= tree.scores[node - 1]);
        for (int elder = 1; elder < node; elder++) {
            assert_false(tree.parents[elder] == tree.parents[node] && tree.tokens[elder] == tree.tokens[node]);
        }
    }
    return tree;
}

static double chance_of(const ts_draft_tree *tree, int32_t token) {
    for (int node = 1; node < tree->nodes; node++) {
        if (tree->tokens[node] == token) {
            return exp(tree->scores[node]);
        }
    }
    return 0;
}

static void a_text_without_repeats_keeps_the_models_tree(void **state) {
    add_run(*state, 0, 100);
    ts_draft_tree tree = merged(*state, GUESS);
    assert_int_equal(tree.nodes, 4);
    assert_true(tree.scores[1] == log(0.6) && tree.scores[3] == log(0.3));
}

static void a_long_copy_runs_past_the_models_depth(void **state) {
    add_run(*state, 0, 100);
    add_run(*state, 0, 40);
    ts_draft_tree tree = merged(*state, 40);
    assert_int_equal(tree.nodes, BUDGET + 1);
    assert_true(chance_of(&tree, 40) > 0.95 && chance_of(&tree, 60) > 0.7);
    assert_true(chance_of(&tree, GUESS + 2) < 0.05);
}

static void a_short_match_hardly_moves_the_model(void **state) {
    add_run(*state, 0, 100);
    add_run(*state, 50, 1);
    ts_draft_tree tree = merged(*state, GUESS);
    assert_true(chance_of(&tree, GUESS) > 0.55 && chance_of(&tree, 51) > 0 && chance_of(&tree, 51) < 0.1);
}

/* Each time, the last three tokens have come before, and the model passes over what followed them then. */
static double chance_after_learning(drafted_text *self, bool copies_go_on) {
    double chance = 0;
    for (int32_t first = 0; first < 100 * 20; first += 20) {
        add_run(self, first, 10);
        add_run(self, first + 2, 3);
        ts_draft_tree tree = merged(self, GUESS);
        chance = chance_of(&tree, first + 5);
        add_run(self, copies_go_on ? first + 5 : first + 19, 1);
    }
    return chance;
}

static void copies_that_keep_failing_lose_their_place(void **state) {
    assert_true(chance_after_learning(*state, false) < 0.05);
}

static void copies_that_keep_going_gain_one(void **state) {
    assert_true(chance_after_learning(*state, true) > 0.9);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_text_without_repeats_keeps_the_models_tree, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_long_copy_runs_past_the_models_depth, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_short_match_hardly_moves_the_model, set_up, tear_down),
        cmocka_unit_test_setup_teardown(copies_that_keep_failing_lose_their_place, set_up, tear_down),
        cmocka_unit_test_setup_teardown(copies_that_keep_going_gain_one, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
