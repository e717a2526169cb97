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
    uint32_t not_stops[];                    /* a mask, and then room for the one being made */
};

static size_t bytes_for(int words) {
    return sizeof(ts_constraint) + 2 * sizeof(uint32_t) * words;
}

ts_status ts_constraint_create(const ts_constraint_rules *rules, ts_constraint **out) {
    int words = ts_token_mask_words(rules->vocabulary);
    ts_constraint *self = *out = malloc(bytes_for(words));
    if (self == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a constraint");
    }
    *self = (ts_constraint){.words = words, .min_tokens = rules->min_tokens, .root_allowance = MOST_SAVED_SECONDS};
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

ts_status ts_constraint_clone(const ts_constraint *constraint, ts_constraint **out) {
    ts_constraint *self = malloc(bytes_for(constraint->words));
    if (self == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a constraint");
    }
    memcpy(self, constraint, bytes_for(constraint->words));
    ts_status status = constraint->matcher != NULL ? ts_matcher_clone(constraint->matcher, &self->matcher) : TS_OK;
    if (status != TS_OK) {
        free(self);
        return status;
    }
    *out = self;
    return TS_OK;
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
    ts_mask_claims *claims;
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

/* `parents` is the parent's mask, or TS_MASK_UNKNOWN if another thread has it. */
static ts_status mask_node(walk *state, int node, int depth, int32_t parents) {
    ts_constraint *self = state->constraint;
    uint32_t *mask = self->not_stops + self->words;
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
    if (is_same(state, parents, mask)) {
        state->of_node[node] = parents;
        return TS_OK;
    }
    state->latest = is_same(state, state->latest, mask) ? state->latest : ts_token_masks_add(state->masks, mask);
    state->of_node[node] = state->latest;
    return TS_OK;
}

static bool may_follow(const walk *state, int32_t mask, int32_t token) {
    ts_matcher *matcher = state->constraint->matcher;
    if (mask >= 0) {
        return ts_token_mask_allows(ts_token_masks_at(state->masks, mask), token);
    }
    return mask == TS_MASK_NONE || matcher == NULL || ts_matcher_allows(matcher, token);
}

/* `mask` is the node's, as mask_node takes it. */
static void mask_children(walk *state, int node, int depth, int32_t mask) {
    ts_matcher *matcher = state->constraint->matcher;
    for (int child = state->first_child[node]; child != 0; child = state->next_sibling[child]) {
        int32_t token = state->tree->tokens[child];
        atomic_bool *claim = &state->claims->of_node[child];
        if ((state->first_child[child] == 0 && atomic_load(claim)) ||
            (matcher != NULL && ts_clock_thread_seconds() > state->deadline) || !may_follow(state, mask, token) ||
            (matcher != NULL && !ts_matcher_enter(matcher, token))) {
            continue;
        }
        if (atomic_exchange(claim, true)) {
            mask_children(state, child, depth + 1, TS_MASK_UNKNOWN);
        } else if (mask_node(state, child, depth + 1, mask) == TS_OK) {
            mask_children(state, child, depth + 1, state->of_node[child]);
        }
        if (matcher != NULL) {
            ts_matcher_leave(matcher);
        }
    }
}

void ts_mask_claims_begin(ts_mask_claims *claims, const ts_tree_to_mask *tree, ts_token_masks *masks) {
    for (int node = 1; node < tree->nodes; node++) {
        masks->of_output[tree->first_output + node] = TS_MASK_UNKNOWN;
        atomic_store(&claims->of_node[node], false);
    }
}

static ts_status mask_root(walk *state) {
    ts_constraint *self = state->constraint;
    double start = ts_clock_thread_seconds();
    TS_TRY(mask_node(state, 0, 0, TS_MASK_NONE));
    self->root_allowance =
        fmin(self->root_allowance + ROUND_SECONDS, MOST_SAVED_SECONDS) - (ts_clock_thread_seconds() - start);
    if (self->root_allowance < 0) {
        return TS_FAIL(TS_INVALID, "the schema or grammar is too complex: its masks passed the limit of %g ms a round",
                       1e3 * ROUND_SECONDS);
    }
    return TS_OK;
}

ts_status ts_constraint_mask_tree(ts_constraint *constraint, const ts_tree_to_mask *tree, bool takes_root,
                                  ts_mask_claims *claims, ts_token_masks *masks) {
    walk state = {.constraint = constraint,
                  .tree = tree,
                  .masks = masks,
                  .claims = claims,
                  .of_node = masks->of_output + tree->first_output,
                  .latest = TS_MASK_NONE};
    for (int node = tree->nodes - 1; node > 0; node--) {
        state.next_sibling[node] = state.first_child[tree->parents[node]];
        state.first_child[tree->parents[node]] = (int16_t)node;
    }
    TS_TRY(takes_root ? mask_root(&state) : TS_OK);
    state.deadline = ts_clock_thread_seconds() + fmin(constraint->branch_allowance, 0) + ROUND_SECONDS;
    mask_children(&state, 0, 0, takes_root ? state.of_node[0] : TS_MASK_UNKNOWN);
    constraint->branch_allowance = state.deadline - ts_clock_thread_seconds();
    return TS_OK;
}
