/* The lookup drafter's trees, on texts whose repeats are known. */
#include "drafter_svc/drafters/lookup/lookup.h"
#include "tests/property/dice.h"
#include "tests/unit/fixtures.h"

#include <math.h>
#include <string.h>

enum {
    ROOM = 256,
    LONG_TEXT = 128 << 10,
};

typedef struct tree {
    int nodes;
    int32_t tokens[ROOM], parents[ROOM];
    double scores[ROOM];
} tree;

/* Parents come first, scores never rise, siblings differ, and children are together less likely than their parent. */
static void check_shape(const tree *drafted, int most_depth) {
    assert_true(drafted->parents[0] == -1 && drafted->scores[0] == 0);
    int depths[ROOM] = {0};
    double children[ROOM] = {0};
    for (int node = 1; node < drafted->nodes; node++) {
        int parent = drafted->parents[node];
        assert_in_range(parent, 0, node - 1);
        assert_true(isfinite(drafted->scores[node]) && drafted->scores[node] <= drafted->scores[node - 1]);
        depths[node] = depths[parent] + 1;
        assert_in_range(depths[node], 1, most_depth);
        children[parent] += exp(drafted->scores[node]);
        assert_true(children[parent] < exp(drafted->scores[parent]));
        for (int other = 1; other < node; other++) {
            assert_false(drafted->parents[other] == parent && drafted->tokens[other] == drafted->tokens[node]);
        }
    }
}

static tree draft(const ts_lookup *lookup, const int32_t *tokens, int count, int most_nodes, int most_depth) {
    tree out = {0};
    out.nodes = ts_lookup_draft(lookup, tokens, count,
                                &(ts_lookup_tree){most_nodes, most_depth, out.tokens, out.parents, out.scores});
    assert_in_range(out.nodes, 1, most_nodes);
    assert_int_equal(out.tokens[0], tokens[count - 1]);
    check_shape(&out, most_depth);
    return out;
}

static ts_lookup *index_of(const int32_t *tokens, int count, int expected) {
    ts_lookup *lookup;
    assert_ok(ts_lookup_create(expected, &lookup));
    assert_ok(ts_lookup_extend(lookup, tokens, count));
    assert_int_equal(ts_lookup_indexed(lookup), count);
    return lookup;
}

/* Each letter is a token. */
static tree draft_after(const char *text, int most_nodes, int most_depth) {
    int32_t tokens[ROOM] = {0};
    int count = (int)strlen(text);
    for (int i = 0; i < count; i++) {
        tokens[i] = (unsigned char)text[i];
    }
    ts_lookup *lookup = index_of(tokens, count, ROOM);
    tree out = draft(lookup, tokens, count, most_nodes, most_depth);
    ts_lookup_destroy(lookup);
    return out;
}

static void assert_chain(tree drafted, const char *expected) {
    assert_int_equal(drafted.nodes, strlen(expected));
    for (int node = 0; node < drafted.nodes; node++) {
        assert_int_equal(drafted.tokens[node], expected[node]);
        assert_int_equal(drafted.parents[node], node - 1);
    }
}

/* How many of `truth` the tree holds on one path. */
static int accepted(const tree *drafted, const int32_t *truth) {
    int reached = 0;
    int depth = 0;
    for (int node = 1; node < drafted->nodes; node++) {
        if (drafted->parents[node] == reached && drafted->tokens[node] == truth[depth]) {
            reached = node;
            depth++;
        }
    }
    return depth;
}

static void a_repeat_goes_on_as_it_did(void **state) {
    (void)state;
    assert_chain(draft_after("a", 8, 8), "a");
    assert_chain(draft_after("abcdef", 8, 8), "f");
    assert_chain(draft_after("abcdefgh-abcd", 5, 8), "defgh");
    assert_chain(draft_after("abcdefgh-abcd", 8, 2), "def");
    assert_chain(draft_after("abcdefgh-abcd", 8, 0), "d");
    assert_chain(draft_after("-abcabcab", 9, 8), "bcabcabca");
    assert_chain(draft_after("aaaa", 6, 8), "aaaaaa");
}

static void longer_and_commoner_repeats_are_likelier(void **state) {
    (void)state;
    tree drafted = draft_after("abcdX-cdY+abcd", 8, 1);
    assert_true(drafted.nodes == 3 && drafted.tokens[1] == 'X' && drafted.tokens[2] == 'Y');
    drafted = draft_after("abX1abX2abY3ab", 8, 1);
    assert_true(drafted.nodes == 3 && drafted.tokens[1] == 'X' && drafted.tokens[2] == 'Y');
    assert_true(draft_after("abcdefX-abcdef", 2, 1).scores[1] > draft_after("abcdefX-ef", 2, 1).scores[1]);
}

static bool is_among(const int32_t *tokens, int count, int32_t first, int32_t second) {
    for (int i = 0; i + 1 < count; i++) {
        if (tokens[i] == first && tokens[i + 1] == second) {
            return true;
        }
    }
    return false;
}

/* Small tables are among the cases, so that buckets are shared. */
static void trees_do_not_depend_on_how_they_were_reached(void **state) {
    (void)state;
    dice random = {1};
    for (int round = 0; round < 300; round++) {
        int32_t tokens[ROOM] = {0};
        int count = roll(&random, 1, ROOM);
        int alphabet = roll(&random, 1, 12);
        int expected = roll(&random, 1, count);
        ts_lookup *grown = index_of(tokens, 0, expected);
        for (int i = 0; i < count; i++) {
            tokens[i] = roll(&random, 0, alphabet);
            assert_ok(ts_lookup_extend(grown, tokens, roll(&random, 0, i + 1)));
        }
        draft(grown, tokens, count, ROOM, ROOM);
        assert_ok(ts_lookup_extend(grown, tokens, count));
        ts_lookup *fresh = index_of(tokens, count, expected);
        tree whole = draft(fresh, tokens, count, ROOM, ROOM);
        tree cut = draft(grown, tokens, count, roll(&random, 1, whole.nodes), ROOM);
        assert_memory_equal(cut.tokens, whole.tokens, cut.nodes * sizeof *cut.tokens);
        assert_memory_equal(cut.parents, whole.parents, cut.nodes * sizeof *cut.parents);
        assert_memory_equal(cut.scores, whole.scores, cut.nodes * sizeof *cut.scores);
        for (int node = 1; node < whole.nodes; node++) {
            assert_true(is_among(tokens, count, whole.tokens[whole.parents[node]], whole.tokens[node]));
        }
        ts_lookup_destroy(grown);
        ts_lookup_destroy(fresh);
    }
}

static void an_old_long_repeat_is_found_behind_many_short_ones(void **state) {
    (void)state;
    enum {
        COPIED = 24
    };
    static int32_t tokens[LONG_TEXT];
    dice random = {2};
    for (int i = 0; i < LONG_TEXT; i++) {
        tokens[i] = i < LONG_TEXT - COPIED ? roll(&random, 0, 7) : tokens[i - (LONG_TEXT - COPIED)];
    }
    ts_lookup *lookup = index_of(tokens, LONG_TEXT, LONG_TEXT);
    tree drafted = draft(lookup, tokens, LONG_TEXT, 17, ROOM);
    assert_int_equal(accepted(&drafted, tokens + COPIED), 16);
    ts_lookup_destroy(lookup);
}

/* Every position repeats, so a draft that looked at them all would take quadratic time. */
static void a_long_loop_is_followed_round_by_round(void **state) {
    (void)state;
    static int32_t tokens[LONG_TEXT + ROOM];
    for (int period = 1; period <= 7; period += 6) {
        for (int i = 0; i < LONG_TEXT + ROOM; i++) {
            tokens[i] = i % period;
        }
        ts_lookup *lookup = index_of(tokens, 0, LONG_TEXT);
        for (int count = 32; count <= LONG_TEXT; count += 16) {
            assert_ok(ts_lookup_extend(lookup, tokens, count));
            tree drafted = draft(lookup, tokens, count, 16, ROOM);
            assert_int_equal(accepted(&drafted, tokens + count), 15);
        }
        ts_lookup_destroy(lookup);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_repeat_goes_on_as_it_did),
        cmocka_unit_test(longer_and_commoner_repeats_are_likelier),
        cmocka_unit_test(trees_do_not_depend_on_how_they_were_reached),
        cmocka_unit_test(an_old_long_repeat_is_found_behind_many_short_ones),
        cmocka_unit_test(a_long_loop_is_followed_round_by_round),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
