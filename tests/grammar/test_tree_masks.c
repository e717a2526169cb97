/* The masks of a tree's nodes, against those that plain decoding gets; and what a guide makes of a drafter's trees. */
#include "common/grammar/constraint.h"
#include "drafter_svc/drafters/guide.h"
#include "kernels/cpu/threads.h"
#include "tests/grammar/toy.h"
#include "tests/property/dice.h"

#include <math.h>
#include <stdio.h>

enum {
    NODES = 24,
    WORDS = (VOCABULARY + 31) / 32,
    MOST_OUTPUT = 200,
    MOST_WALKERS = 4,
};

static const char PERSON[] =
    "{\"properties\": {\"name\": {\"type\": \"string\", \"maxLength\": 3}, \"age\": {\"enum\": "
    "[1, 22]}}, \"required\": [\"name\", \"age\"], \"type\": \"object\", "
    "\"additionalProperties\": false}";

typedef struct table {
    ts_token_masks masks;
    int32_t of_output[NODES];
    uint32_t bits[NODES][WORDS];
} table;

typedef struct walkers {
    ts_constraint **each;
    ts_tree_to_mask tree;
    ts_mask_claims *claims;
    ts_token_masks *masks;
    ts_status *outcomes;
} walkers;

static void walk(const void *context, int index) {
    const walkers *all = context;
    all->outcomes[index] = ts_constraint_mask_tree(all->each[index], &all->tree, index == 0, all->claims, all->masks);
}

/* A thread for each constraint. */
static ts_status share_tree(ts_constraint **each, int count, ts_tree_to_mask tree, table *out) {
    static ts_mask_claims claims;
    ts_status outcomes[MOST_WALKERS];
    ts_threads *threads;
    out->masks = (ts_token_masks){.words = WORDS, .of_output = out->of_output, .bits = out->bits[0]};
    ts_mask_claims_begin(&claims, &tree, &out->masks);
    assert_ok(ts_threads_create(count, &threads));
    ts_threads_run(threads, count, INFINITY, walk, &(walkers){each, tree, &claims, &out->masks, outcomes});
    ts_threads_destroy(threads);
    return outcomes[0];
}

static ts_status mask_tree(ts_constraint *constraint, const int32_t *tokens, const int32_t *parents, int nodes,
                           table *out) {
    return share_tree(&constraint, 1, (ts_tree_to_mask){nodes, tokens, parents, 0}, out);
}

static bool allows(const table *made, int node, int32_t token) {
    int32_t index = made->of_output[node];
    return index == TS_MASK_NONE || (index >= 0 && ts_token_mask_allows(made->bits[index], token));
}

/* The mask after an output, by a constraint that has seen no tree, as after a failover. */
static void mask_plainly(const ts_constraint_rules *rules, const int32_t *output, int length, table *out) {
    ts_constraint *fresh;
    assert_ok(ts_constraint_create(rules, &fresh));
    assert_ok(ts_constraint_commit(fresh, output, length));
    assert_ok(mask_tree(fresh, NULL, NULL, 1, out));
    ts_constraint_destroy(fresh);
}

/* Markers come often, so that reasoning and outputs end. */
static int32_t allowed_token(const table *made, int node, dice *rolls) {
    int32_t token = roll(rolls, 0, 3) == 0 ? roll(rolls, END, CALL) : roll(rolls, 0, VOCABULARY - 1);
    while (!allows(made, node, token)) {
        token = (token + 1) % VOCABULARY;
    }
    return token;
}

/* Writes the tokens that lead to a node after the output, and returns the length with them. */
static int extend(int32_t *output, int length, const int32_t *tokens, const int32_t *parents, int node) {
    if (node > 0) {
        length = extend(output, length, tokens, parents, parents[node]);
        output[length++] = tokens[node];
    }
    return length;
}

/* Each round has one more clone, up to `most_walkers`. Returns how many nodes had masks. */
static int check_random_trees(const ts_constraint_rules *rules, int most_walkers, dice *rolls) {
    ts_constraint *each[MOST_WALKERS];
    int count = 1;
    assert_ok(ts_constraint_create(rules, &each[0]));
    int32_t output[MOST_OUTPUT];
    int masked = 0;
    for (int round = 0, length = 0; round < 6; round++) {
        int32_t tokens[NODES] = {0};
        int32_t parents[NODES] = {-1};
        static table plain[NODES];
        bool reached[NODES] = {true};
        mask_plainly(rules, output, length, &plain[0]);
        for (int node = 1; node < NODES; node++) {
            int parent = parents[node] = roll(rolls, 0, 1) ? node - 1 : roll(rolls, 0, node - 1);
            bool is_wild = !reached[parent] || roll(rolls, 0, 7) == 0;
            tokens[node] = is_wild ? roll(rolls, 0, VOCABULARY - 1) : allowed_token(&plain[parent], 0, rolls);
            reached[node] = reached[parent] && allows(&plain[parent], 0, tokens[node]);
            if (reached[node]) {
                mask_plainly(rules, output, extend(output, length, tokens, parents, node), &plain[node]);
            }
        }
        table made;
        if (count < most_walkers) {
            assert_ok(ts_constraint_clone(each[0], &each[count++]));
        }
        assert_ok(share_tree(each, count, (ts_tree_to_mask){NODES, tokens, parents, 0}, &made));
        int last = 0;
        for (int node = 0; node < NODES; node++) {
            if (made.of_output[node] == TS_MASK_UNKNOWN || (count > 1 && !reached[node])) {
                continue; /* Any may be unknown, for want of time. A clone cannot see what another's mask forbids. */
            }
            assert_true(reached[node]);
            for (int32_t token = 0; token < VOCABULARY; token++) {
                assert_int_equal(allows(&made, node, token), allows(&plain[node], 0, token));
            }
            masked++;
            last = node;
        }
        int before = length;
        length = extend(output, length, tokens, parents, last);
        output[length++] = allowed_token(&made, last, rolls);
        for (int i = 0; i < count; i++) {
            assert_ok(ts_constraint_commit(each[i], output + before, length - before));
        }
    }
    for (int i = 0; i < count; i++) {
        ts_constraint_destroy(each[i]);
    }
    return masked;
}

static void a_nodes_mask_is_that_of_plain_decoding(void **state) {
    (void)state;
    ts_grammar_source sources[] = {source_of(TS_GRAMMAR_JSON_SCHEMA, PERSON),
                                   source_of(TS_GRAMMAR_JSON_OBJECT, ""),
                                   source_of(TS_GRAMMAR_REGEX, "(ab|[0-9]x)*"),
                                   source_of(TS_GRAMMAR_LARK, "start: (<[304]> /[a-c]{2}/)+"),
                                   {0}};
    dice rolls = {1};
    for (size_t i = 0; i < 4 * COUNT(sources); i++) {
        ts_grammar_source source = sources[i / 4];
        source.gate = (ts_reasoning_gate){i % 4 > 0, i % 4 == 1, THINK, END_THINK, CALL};
        ts_constraint_rules rules = {VOCABULARY, compiled(source), i % 2 * 9, (int32_t[]){END, OTHER_END, 'x'}, 3};
        assert_true(check_random_trees(&rules, 1, &rolls) > 6 * 2);
        assert_true(check_random_trees(&rules, MOST_WALKERS, &rolls) > 6 * 2);
        ts_grammar_release(rules.grammar);
    }
}

static void min_tokens_forbids_stops_unless_nothing_else_is_left(void **state) {
    (void)state;
    ts_constraint_rules rules = {VOCABULARY, NULL, 2, (int32_t[]){END, OTHER_END}, 2};
    table made;
    mask_plainly(&rules, (int32_t[]){'a'}, 1, &made);
    assert_true(allows(&made, 0, 'a') && !allows(&made, 0, END));
    mask_plainly(&rules, (int32_t[]){'a', 'a'}, 2, &made);
    assert_int_equal(made.of_output[0], TS_MASK_NONE);

    rules.grammar = compiled(source_of(TS_GRAMMAR_REGEX, "x+|y"));
    mask_plainly(&rules, (int32_t[]){'x'}, 1, &made);
    assert_true(allows(&made, 0, 'x') && !allows(&made, 0, END));
    mask_plainly(&rules, (int32_t[]){'y'}, 1, &made);
    assert_true(allows(&made, 0, END));
    ts_grammar_release(rules.grammar);
}

/* After "x" the parser has more items than llguidance allows. */
static ts_grammar *grammar_with_a_trap(void) {
    ts_buffer text = {0};
    const char *start = "start: \"x\" (r0";
    assert_ok(ts_buffer_append(&text, start, strlen(start)));
    for (int pass = 0; pass < 2; pass++) {
        for (int i = !pass; i < 2100; i++) {
            char part[48];
            int bytes = pass ? snprintf(part, sizeof part, "\nr%d: \"a\" \"%d\" | \"a\" r%d", i, i, i)
                             : snprintf(part, sizeof part, " | r%d", i);
            assert_ok(ts_buffer_append(&text, part, (size_t)bytes));
        }
        const char *end = pass ? "" : ") | /[yz]+/";
        assert_ok(ts_buffer_append(&text, end, strlen(end)));
    }
    ts_grammar *grammar = compiled((ts_grammar_source){TS_GRAMMAR_LARK, text.data, text.bytes});
    ts_buffer_free(&text);
    return grammar;
}

static void a_failure_on_a_branch_ends_nothing(void **state) {
    (void)state;
    ts_constraint_rules rules = {VOCABULARY, grammar_with_a_trap()};
    ts_constraint *constraint;
    assert_ok(ts_constraint_create(&rules, &constraint));
    table made;
    assert_ok(mask_tree(constraint, (int32_t[]){0, 'x', 'a'}, (int32_t[]){-1, 0, 1}, 3, &made));
    assert_true(allows(&made, 0, 'x'));
    assert_int_equal(made.of_output[2], TS_MASK_UNKNOWN);
    assert_ok(ts_constraint_commit(constraint, (int32_t[]){'y'}, 1));
    assert_ok(mask_tree(constraint, NULL, NULL, 1, &made));
    assert_true(allows(&made, 0, 'z') && !allows(&made, 0, 'x'));
    ts_constraint_destroy(constraint);

    assert_ok(ts_constraint_create(&rules, &constraint));
    ts_status status = ts_constraint_commit(constraint, (int32_t[]){'x', 'a'}, 2);
    assert_fails(status == TS_OK ? mask_tree(constraint, NULL, NULL, 1, &made) : status, TS_INVALID, "grammar");
    ts_constraint_destroy(constraint);
    ts_grammar_release(rules.grammar);
}

/* The guide. */

static void append_text(ts_buffer *tokens, const char *text) {
    for (; *text != '\0'; text++) {
        assert_ok(ts_buffer_append(tokens, &(int32_t){*text}, sizeof(int32_t)));
    }
}

/* Gives the tree's tokens after its root, which must all be bytes, with a digit for its parent before each. */
static const char *improved(ts_guide *guide, int budget, ts_draft_tree tree) {
    static char text[2 * NODES];
    ts_guide_improve(guide, budget, &tree);
    assert_in_range(tree.nodes, 1, budget + 1);
    assert_true(tree.parents[0] == -1 && tree.scores[0] == 0);
    char *end = text;
    for (int node = 1; node < tree.nodes; node++) {
        assert_true(isfinite(tree.scores[node]) && tree.scores[node] <= tree.scores[node - 1]);
        *end++ = (char)('0' + tree.parents[node]);
        *end++ = (char)tree.tokens[node];
    }
    *end = '\0';
    return text;
}

static ts_draft_tree root_alone(const int32_t *root) {
    static const int32_t NO_PARENT = -1;
    static const double CERTAIN = 0;
    return (ts_draft_tree){1, root, &NO_PARENT, &CERTAIN};
}

static void a_grammar_prunes_a_tree_and_adds_what_it_forces(void **state) {
    (void)state;
    ts_buffer text = {0};
    append_text(&text, "?k");
    ts_grammar *grammar = compiled(source_of(TS_GRAMMAR_REGEX, "k(mno|p)[0-9]+"));
    ts_guide *guide;
    assert_ok(ts_guide_create(&(ts_guide_setup){&text, 1, 100, grammar}, &guide));
    /* "z" is forbidden, with its child. "q" is too, but its child is the best guess at what follows the forced "n". */
    ts_draft_tree draft = {8, (int32_t[]){'k', 'z', 'm', '1', 'q', 'p', 'o', '7'}, (int32_t[]){-1, 0, 0, 1, 2, 0, 4, 6},
                           (double[]){0, -1, -1.5, -2, -2, -3, -3, -4}};
    assert_string_equal(improved(guide, 9, draft), "0m1n2o370p");
    assert_string_equal(improved(guide, 2, draft), "0m1n");
    append_text(&text, "m");
    assert_string_equal(improved(guide, 9, root_alone(&(int32_t){'m'})), "0n1o");
    /* An output that the grammar cannot follow leaves the trees as they are. */
    append_text(&text, "k");
    assert_string_equal(improved(guide, 3, draft), "0z0m11");
    ts_guide_destroy(guide);
    ts_grammar_release(grammar);
    ts_buffer_free(&text);
}

static void a_prediction_is_followed_from_the_start_and_after_an_edit(void **state) {
    (void)state;
    ts_buffer text = {0};
    ts_buffer prediction = {0};
    append_text(&text, "Say the letters:");
    append_text(&prediction, "ABCDEFGHIJKLMNOP");
    ts_guide *guide;
    assert_ok(ts_guide_create(&(ts_guide_setup){&text, 16, 16 + 14, NULL, prediction.data, 16}, &guide));
    ts_buffer_free(&prediction);
    append_text(&text, "A");
    ts_draft_tree draft = {3, (int32_t[]){'A', 'B', 'x'}, (int32_t[]){-1, 0, 0}, (double[]){0, -1, -2}};
    assert_string_equal(improved(guide, 6, draft), "0B1C2D3E4F5G");
    append_text(&text, "BCxxGHIJ");
    assert_string_equal(improved(guide, 9, root_alone(&(int32_t){'J'})), "0K1L2M3N"); /* as far as the limit lets it */
    ts_guide_destroy(guide);
    ts_buffer_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_nodes_mask_is_that_of_plain_decoding),
        cmocka_unit_test(min_tokens_forbids_stops_unless_nothing_else_is_left),
        cmocka_unit_test(a_failure_on_a_branch_ends_nothing),
        cmocka_unit_test(a_grammar_prunes_a_tree_and_adds_what_it_forces),
        cmocka_unit_test(a_prediction_is_followed_from_the_start_and_after_an_edit),
    };
    return run_with_llguidance(tests);
}
