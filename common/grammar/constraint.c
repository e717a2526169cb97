#include "common/grammar/constraint.h"

#include "common/grammar/matcher.h"
#include "kernels/base/clock.h"

#include <math.h>
#include <stdlib.h>

/* Masks hold a whole step up once they outlast its forward pass, so a grammar's processor time is rationed. An ordinary
 * mask takes about 0.1 ms. Roots and other nodes have an allowance each, so that no branch can end the request. */
static const double ROUND_SECONDS = 0.02;     /* that each tree adds to both */
static const double MOST_SAVED_SECONDS = 0.5; /* of the roots', which starts full */

struct ts_constraint {
    ts_matcher *matcher; /* or NULL */
    int words;
    int length;
    uint32_t min_tokens;
    double root_allowance, branch_allowance; /* seconds */
    uint32_t *not_stops;                     /* a mask */
    uint32_t *draft_mask;                    /* the one being made */
    uint32_t storage[];
};

ts_status ts_constraint_create(const ts_constraint_rules *rules, ts_constraint **out) {
    int words = ts_token_mask_words(rules->vocabulary);
    ts_constraint *self = *out = malloc(sizeof *self + 2 * sizeof(uint32_t) * words);
    if (self == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a constraint");
    }
    *self = (ts_constraint){.words = words,
                            .min_tokens = rules->min_tokens,
                            .root_allowance = MOST_SAVED_SECONDS,
                            .not_stops = self->storage,
                            .draft_mask = self->storage + words};
    memset(self->not_stops, 0xff, words * sizeof(uint32_t));
    self->not_stops[words - 1] >>= words * 32 - rules->vocabulary;
    for (size_t i = 0; i < rules->stop_token_count; i++) {
        ts_token_mask_set(self->not_stops, rules->stop_tokens[i], false);
    }
    ts_status status = rules->grammar != NULL ? ts_matcher_create(rules->grammar, &self->matcher) : TS_OK;
    if (status != TS_OK) {
        free(self);
        *out = NULL;
    }
    return status;
}

void ts_constraint_destroy(ts_constraint *constraint) {
    if (constraint != NULL) {
        ts_matcher_destroy(constraint->matcher);
        free(constraint);
    }
}

int ts_constraint_length(const ts_constraint *constraint) {
    return constraint->length;
}

ts_status ts_constraint_commit(ts_constraint *constraint, const int32_t *tokens, int count) {
    constraint->length += count;
    if (constraint->matcher == NULL || count == 0) {
        return TS_OK;
    }
    /* A resumed output is followed all at once, and is allowed what its rounds were. */
    double allowed_until = ts_clock_thread_seconds() + (count - 1) * ROUND_SECONDS;
    ts_status status = ts_matcher_commit(constraint->matcher, tokens, count);
    constraint->root_allowance -= fmax(ts_clock_thread_seconds() - allowed_until, 0);
    return status;
}

/* A depth-first walk, in which the matcher stands at the node in hand. */
typedef struct walk {
    ts_constraint *constraint;
    const ts_tree_to_mask *tree;
    ts_token_masks *masks;
    int32_t *of_node;
    int32_t latest; /* the mask that it added last */
    double deadline;
    int16_t first_child[TS_MAX_TREE_NODES], next_sibling[TS_MAX_TREE_NODES]; /* 0 is none */
} walk;

/* Leaves the mask as it is if it allows only stop tokens. */
static void forbid_stops(const ts_constraint *self, uint32_t *mask) {
    uint32_t left = 0;
    for (int word = 0; word < self->words; word++) {
        left |= mask[word] & self->not_stops[word];
    }
    for (int word = 0; left != 0 && word < self->words; word++) {
        mask[word] &= self->not_stops[word];
    }
}

static bool is_same(const walk *state, int32_t index, const uint32_t *mask) {
    return index >= 0 && memcmp(ts_token_masks_at(state->masks, index), mask, state->masks->words * sizeof *mask) == 0;
}

static ts_status mask_node(walk *state, int node, int depth) {
    ts_constraint *self = state->constraint;
    uint32_t *mask = self->draft_mask;
    bool is_free = true;
    TS_TRY(self->matcher != NULL ? ts_matcher_mask(self->matcher, mask, &is_free) : TS_OK);
    if ((uint32_t)(self->length + depth) < self->min_tokens) {
        if (is_free) {
            memset(mask, 0xff, self->words * sizeof *mask);
        }
        forbid_stops(self, mask);
    } else if (is_free) {
        state->of_node[node] = TS_MASK_NONE;
        return TS_OK;
    }
    int32_t parents = node > 0 ? state->of_node[state->tree->parents[node]] : TS_MASK_NONE;
    if (is_same(state, parents, mask)) {
        state->of_node[node] = parents;
        return TS_OK;
    }
    state->latest = is_same(state, state->latest, mask) ? state->latest : ts_token_masks_add(state->masks, mask);
    state->of_node[node] = state->latest;
    return TS_OK;
}

static void mask_children(walk *state, int node, int depth) {
    ts_matcher *matcher = state->constraint->matcher;
    int32_t index = state->of_node[node];
    for (int child = state->first_child[node]; child != 0; child = state->next_sibling[child]) {
        int32_t token = state->tree->tokens[child];
        if ((index >= 0 && !ts_token_mask_allows(ts_token_masks_at(state->masks, index), token)) ||
            (matcher != NULL && (ts_clock_thread_seconds() > state->deadline || !ts_matcher_enter(matcher, token)))) {
            continue;
        }
        if (mask_node(state, child, depth + 1) == TS_OK) {
            mask_children(state, child, depth + 1);
        }
        if (matcher != NULL) {
            ts_matcher_leave(matcher);
        }
    }
}

ts_status ts_constraint_mask_tree(ts_constraint *constraint, const ts_tree_to_mask *tree, ts_token_masks *masks) {
    double start = ts_clock_thread_seconds();
    walk state = {.constraint = constraint,
                  .tree = tree,
                  .masks = masks,
                  .of_node = masks->of_output + tree->first_output,
                  .latest = TS_MASK_NONE};
    for (int node = tree->nodes - 1; node > 0; node--) {
        state.of_node[node] = TS_MASK_UNKNOWN;
        state.next_sibling[node] = state.first_child[tree->parents[node]];
        state.first_child[tree->parents[node]] = (int16_t)node;
    }
    TS_TRY(mask_node(&state, 0, 0));
    double root_end = ts_clock_thread_seconds();
    constraint->root_allowance =
        fmin(constraint->root_allowance + ROUND_SECONDS, MOST_SAVED_SECONDS) - (root_end - start);
    if (constraint->root_allowance < 0) {
        return TS_FAIL(TS_INVALID, "the schema or grammar is too complex: its masks passed the limit of %g ms a round",
                       1e3 * ROUND_SECONDS);
    }
    state.deadline = root_end + fmin(constraint->branch_allowance, 0) + ROUND_SECONDS;
    mask_children(&state, 0, 0);
    constraint->branch_allowance = state.deadline - ts_clock_thread_seconds();
    return TS_OK;
}
