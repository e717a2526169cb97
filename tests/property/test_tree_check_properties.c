/* Batches of sound trees, whole and damaged: the verifier's check takes exactly the trees that are still sound. */
#include "tests/property/property.h"
#include "tests/property/sound_trees.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_TREES = 5,
    MAX_WORDS = MAX_TREES * (TS_MAX_TREE_NODES + 1) + 8,
    VOCABULARY = 2 * TS_MAX_TREE_NODES,
};

enum {
    IDS,
    ROUNDS,
    OFFSETS,
    TOKENS,
    PARENTS,
    TENSORS
};

typedef struct tensor {
    int bytes;
    int32_t words[MAX_WORDS];
} tensor;

static void push(tensor *to, int32_t word) {
    to->words[to->bytes / 4] = word;
    to->bytes += 4;
}

/* A node's token is its place among its siblings, so cousins and parents often have the same. */
static void add_tree(dice *random, int nodes, tensor *tensors) {
    int children[TS_MAX_TREE_NODES + 1] = {0};
    int first_token = one_in(random, 2) ? 0 : VOCABULARY - nodes;
    int reach = one_in(random, 2) ? 2 : nodes;
    for (int node = 0; node < nodes; node++) {
        int parent = node == 0 ? -1 : roll(random, node > reach ? node - reach : 0, node - 1);
        push(&tensors[PARENTS], parent);
        push(&tensors[TOKENS], first_token + (node == 0 ? nodes - 1 : children[parent]++));
    }
    push(&tensors[IDS], tensors[IDS].bytes);
    push(&tensors[IDS], 0);
    push(&tensors[ROUNDS], roll(random, 0, 1000));
    push(&tensors[OFFSETS], tensors[TOKENS].bytes / 4);
}

static void damage(dice *random, tensor *tensors) {
    static const int32_t EXTREMES[] = {INT32_MIN, -2, -1, 0, VOCABULARY - 1, VOCABULARY, INT32_MAX};
    if (one_in(random, 4)) {
        tensor *resized = &tensors[roll(random, 0, TENSORS - 1)];
        resized->bytes = abs(resized->bytes + (one_in(random, 2) ? roll(random, -8, 8) : 4 * roll(random, -2, 2)));
        return;
    }
    tensor *changed = &tensors[roll(random, OFFSETS, PARENTS)];
    int32_t *word = &changed->words[roll(random, 0, changed->bytes / 4)];
    *word = one_in(random, 3) ? EXTREMES[roll(random, 0, COUNT(EXTREMES) - 1)] : *word % 8192 + roll(random, -2, 2);
}

/* In a block of its exact size, so that a sanitizer sees a read past its end. */
static ts_packed pack(const tensor *from) {
    size_t bytes = (size_t)from->bytes;
    return (ts_packed){bytes > 0 ? memcpy(malloc(bytes), from->words, bytes) : NULL, bytes};
}

static int sound_after_damage, unsound;

static void check_against_the_rules(dice *random) {
    static tensor tensors[TENSORS];
    memset(tensors, 0, sizeof tensors);
    push(&tensors[OFFSETS], 0);
    int sizes[MAX_TREES] = {0};
    for (int tree = 0, trees = roll(random, 1, MAX_TREES); tree < trees; tree++) {
        sizes[tree] = one_in(random, 200) ? TS_MAX_TREE_NODES + roll(random, -1, 1) : roll(random, 1, 12);
        add_tree(random, sizes[tree], tensors);
    }
    int faults = roll(random, 0, 3);
    for (int i = 0; i < faults; i++) {
        damage(random, tensors);
    }
    ts_packed packed[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        packed[i] = pack(&tensors[i]);
    }
    ts_tree_batch batch = {packed[IDS], packed[ROUNDS], packed[OFFSETS], packed[TOKENS], packed[PARENTS]};
    for (size_t tree = 0; tree < ts_tree_batch_count(&batch); tree++) {
        const char *fault = tree_check_fault(&batch, tree, VOCABULARY);
        if (fault != NULL) {
            fail_property(__FILE__, __LINE__, fault);
        }
        bool sound = tree_is_sound(&batch, tree, VOCABULARY);
        HOLDS(faults > 0 || sound == (sizes[tree] <= TS_MAX_TREE_NODES));
        sound_after_damage += sound && faults > 0;
        unsound += !sound;
    }
    for (int i = 0; i < TENSORS; i++) {
        free((void *)packed[i].data);
    }
}

static void exactly_the_sound_trees_pass(void **state) {
    (void)state;
    try_cases(20000, check_against_the_rules);
    assert_true(sound_after_damage >= 1000 && unsound >= 1000);
}

int main(int argc, char **argv) {
    choose_seed(argc, argv);
    const struct CMUnitTest tests[] = {cmocka_unit_test(exactly_the_sound_trees_pass)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
