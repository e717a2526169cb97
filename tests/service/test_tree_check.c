/* The verifier's checks on a TreeBatch, without a socket. A tensor that is cut is allocated at that size, so that the
 * sanitizer sees a read past its end. */
#include "kernels/batch.h"
#include "kernels/math/noise.h"
#include "verifier_svc/server/tree_check.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum {
    VOCABULARY = 2000
};

static const uint64_t IDS[] = {7, 8};
static const uint32_t ROUNDS[] = {3, 4};

static ts_packed copy_of(const void *data, size_t bytes) {
    void *copy = bytes > 0 ? malloc(bytes) : NULL;
    return (ts_packed){copy != NULL ? memcpy(copy, data, bytes) : NULL, bytes};
}

static ts_status check_one(const int32_t *tokens, const int32_t *parents, int nodes, ts_checked_tree *out) {
    const int32_t offsets[] = {0, nodes};
    ts_tree_batch batch = {.sequence_ids = {IDS, sizeof *IDS},
                           .rounds = {ROUNDS, sizeof *ROUNDS},
                           .offsets = {offsets, sizeof offsets},
                           .tokens = {tokens, nodes * sizeof *tokens},
                           .parents = {parents, nodes * sizeof *parents}};
    return ts_tree_batch_check(&batch, 0, VOCABULARY, out);
}

static void the_widest_and_deepest_trees_pass(void **state) {
    (void)state;
    int32_t tokens[TS_MAX_TREE_NODES + 1];
    int32_t chain[TS_MAX_TREE_NODES + 1];
    int32_t star[TS_MAX_TREE_NODES + 1];
    for (int node = 0; node <= TS_MAX_TREE_NODES; node++) {
        tokens[node] = VOCABULARY - 1 - node;
        chain[node] = node - 1;
        star[node] = node > 0 ? 0 : -1;
    }
    ts_checked_tree tree;
    assert_int_equal(check_one(tokens, chain, TS_MAX_TREE_NODES, &tree), TS_OK);
    assert_int_equal(tree.longest_path, TS_MAX_TREE_NODES);
    assert_int_equal(check_one(tokens, star, TS_MAX_TREE_NODES, &tree), TS_OK);
    assert_int_equal(tree.longest_path, 2);
    assert_int_equal(check_one(tokens, chain, TS_MAX_TREE_NODES + 1, &tree), TS_INVALID);

    tokens[TS_MAX_TREE_NODES - 1] = tokens[1];
    assert_int_equal(check_one(tokens, chain, TS_MAX_TREE_NODES, &tree), TS_OK);
    assert_int_equal(check_one(tokens, star, TS_MAX_TREE_NODES, &tree), TS_INVALID);
    assert_non_null(strstr(ts_error_message(), "siblings"));
}

/* The rules, stated the slow way. */
static bool is_sound(const int32_t *tokens, const int32_t *parents, int nodes) {
    bool sound = true;
    for (int node = 0; node < nodes; node++) {
        sound = sound && tokens[node] >= 0 && tokens[node] < VOCABULARY;
        sound = sound && (node == 0 ? parents[0] == -1 : parents[node] >= 0 && parents[node] < node);
        for (int earlier = 0; earlier < node; earlier++) {
            sound = sound && (parents[earlier] != parents[node] || tokens[earlier] != tokens[node]);
        }
    }
    return sound;
}

static void random_trees_pass_exactly_when_they_are_sound(void **state) {
    (void)state;
    static const int32_t STRAYS[] = {INT32_MIN, -2, -1, 0, 3, 9, VOCABULARY - 1, VOCABULARY, INT32_MAX};
    enum {
        MAX_NODES = 10,
        TRIALS = 20000,
        STRAY_COUNT = sizeof STRAYS / sizeof *STRAYS
    };
    uint64_t draws = 0;
    int passed = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        int nodes = 1 + (int)(ts_mix64(draws++) % MAX_NODES);
        int32_t tokens[MAX_NODES];
        int32_t parents[MAX_NODES];
        for (int node = 0; node < nodes; node++) {
            tokens[node] = (int32_t)(ts_mix64(draws++) % 6);
            parents[node] = node == 0 ? -1 : (int32_t)(ts_mix64(draws++) % node);
        }
        if (trial % 2 == 0) {
            int32_t stray = STRAYS[ts_mix64(draws++) % STRAY_COUNT];
            (trial % 4 == 0 ? tokens : parents)[ts_mix64(draws++) % nodes] = stray;
        }
        ts_checked_tree tree;
        bool sound = is_sound(tokens, parents, nodes);
        assert_int_equal(check_one(tokens, parents, nodes, &tree), sound ? TS_OK : TS_INVALID);
        passed += sound;
    }
    assert_in_range(passed, TRIALS / 4, 3 * TRIALS / 4);
}

/* Checks a batch of two trees with these offsets, of which `cut` bytes are missing from the end of one tensor. Returns
 * a bit for each tree that passes. */
static int passing_trees(const int32_t offsets[3], int cut_tensor, size_t cut) {
    static const int32_t TOKENS[] = {10, 11, 20, 21, 22};
    static const int32_t PARENTS[] = {-1, 0, -1, 0, 0};
    ts_packed tensors[] = {
        {ROUNDS, sizeof ROUNDS}, {offsets, 3 * sizeof *offsets}, {TOKENS, sizeof TOKENS}, {PARENTS, sizeof PARENTS}};
    for (int i = 0; i < 4; i++) {
        tensors[i] = copy_of(tensors[i].data, tensors[i].bytes - (i == cut_tensor ? cut : 0));
    }
    ts_tree_batch batch = {{IDS, sizeof IDS}, tensors[0], tensors[1], tensors[2], tensors[3], false};
    int passing = 0;
    for (size_t index = 0; index < ts_tree_batch_count(&batch); index++) {
        ts_checked_tree tree;
        if (ts_tree_batch_check(&batch, index, VOCABULARY, &tree) == TS_OK) {
            assert_int_equal(tree.round, ROUNDS[index]);
            assert_int_equal(tree.tokens[0], 10 * (index + 1));
            passing |= 1 << index;
        }
    }
    for (int i = 0; i < 4; i++) {
        free((void *)tensors[i].data);
    }
    return passing;
}

static void a_tensor_cut_at_any_byte_fails_the_trees_beyond_it(void **state) {
    (void)state;
    static const size_t WHOLE[] = {8, 12, 20, 20};
    static const size_t FIRST_TREE_NEEDS[] = {4, 8, 8, 8};
    for (int tensor = 0; tensor < 4; tensor++) {
        for (size_t cut = 0; cut <= WHOLE[tensor]; cut++) {
            int expected = cut == 0 ? 3 : WHOLE[tensor] - cut >= FIRST_TREE_NEEDS[tensor];
            assert_int_equal(passing_trees((int32_t[]){0, 2, 5}, tensor, cut), expected);
        }
    }
}

static void a_wild_offset_fails_the_trees_that_it_bounds(void **state) {
    (void)state;
    static const int32_t WILD[] = {INT32_MIN, -1, 6, TS_MAX_TREE_NODES, INT32_MAX};
    for (size_t i = 0; i < sizeof WILD / sizeof *WILD; i++) {
        assert_int_equal(passing_trees((int32_t[]){WILD[i], 2, 5}, 0, 0), 2);
        assert_int_equal(passing_trees((int32_t[]){0, WILD[i], 5}, 0, 0), 0);
        assert_int_equal(passing_trees((int32_t[]){0, 2, WILD[i]}, 0, 0), 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_widest_and_deepest_trees_pass),
        cmocka_unit_test(random_trees_pass_exactly_when_they_are_sound),
        cmocka_unit_test(a_tensor_cut_at_any_byte_fails_the_trees_beyond_it),
        cmocka_unit_test(a_wild_offset_fails_the_trees_that_it_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
