#include "drafter_svc/drafters/guide.h"

#include "common/grammar/matcher.h"
#include "drafter_svc/drafters/lookup/lookup.h"
#include "drafter_svc/drafters/loose_tree.h"
#include "kernels/base/arithmetic.h"
#include "kernels/base/clock.h"

#include <math.h>
#include <stdlib.h>

enum {
    MOST_FORCED = 64, /* tokens in a row */
    /* The prompt's last tokens stand before both the prediction and the output, so that the two match from the start.
     */
    LEAD_TOKENS = 16,
    INDEXED_A_ROUND = 8192, /* tokens of the prediction, so that a long one holds no round up */
};

static const double LEAST_CHANCE_TO_EXTEND = 0.02; /* of a node that is worth asking for forced tokens after */
static const double MOST_FORBIDDEN_SHARE = 0.9;    /* of a node's chance, which passes to the children that are left */
static const double STAND_IN_CHANCE = 0.5; /* that what was drafted after a wrong token also follows the forced one */
/* A grammar is dropped once it has taken this much processor time more than its trees allow. */
static const double SPARE_SECONDS = 0.2, TREE_SECONDS = 0.005;
static const double LONGEST_TREE_SECONDS = 0.02; /* after which no further node is entered */

struct ts_guide {
    const ts_buffer *text;
    int max_length;
    int followed; /* tokens of the text that the matcher and `searched` have had */

    ts_grammar *grammar; /* until the matcher is made, which the first tree does */
    ts_matcher *matcher; /* or NULL */
    double allowance;    /* seconds */
    double deadline;     /* by the thread's clock, for the tree in hand */

    ts_lookup *index;   /* of the prediction, or NULL */
    ts_buffer searched; /* int32_t: a lead, the prediction, the lead again, and the output */
    int predicted_end;  /* in `searched` */

    ts_loose_tree drafted, allowed;
    ts_tree_room room;
};

static ts_status keep_prediction(ts_guide *guide, const ts_guide_setup *setup) {
    int lead = ts_min(LEAD_TOKENS, setup->prompt_length);
    const int32_t *lead_tokens = (const int32_t *)setup->text->data + setup->prompt_length - lead;
    TS_TRY(ts_buffer_append(&guide->searched, lead_tokens, lead * sizeof(int32_t)));
    TS_TRY(ts_buffer_append(&guide->searched, setup->prediction, setup->prediction_count * sizeof(int32_t)));
    guide->predicted_end = lead + (int)setup->prediction_count;
    TS_TRY(ts_buffer_append(&guide->searched, lead_tokens, lead * sizeof(int32_t)));
    return ts_lookup_create(guide->predicted_end, &guide->index);
}

ts_status ts_guide_create(const ts_guide_setup *setup, ts_guide **out) {
    *out = NULL;
    if (setup->grammar == NULL && setup->prediction_count == 0) {
        return TS_OK;
    }
    ts_guide *guide = calloc(1, sizeof *guide);
    if (guide == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a request");
    }
    guide->text = setup->text;
    guide->max_length = setup->max_length;
    guide->followed = setup->prompt_length;
    guide->grammar = ts_grammar_retain(setup->grammar);
    guide->allowance = SPARE_SECONDS;
    ts_status status = setup->prediction_count > 0 ? keep_prediction(guide, setup) : TS_OK;
    if (status != TS_OK) {
        ts_guide_destroy(guide);
        return status;
    }
    *out = guide;
    return TS_OK;
}

static void drop_grammar(ts_guide *guide) {
    ts_matcher_destroy(guide->matcher);
    guide->matcher = NULL;
}

static void drop_prediction(ts_guide *guide) {
    ts_lookup_destroy(guide->index);
    ts_buffer_free(&guide->searched);
    guide->index = NULL;
}

void ts_guide_destroy(ts_guide *guide) {
    if (guide != NULL) {
        ts_grammar_release(guide->grammar);
        drop_grammar(guide);
        drop_prediction(guide);
        free(guide);
    }
}

int ts_guide_draft_budget(const ts_guide *guide, int budget) {
    bool prunes = guide != NULL && (guide->grammar != NULL || guide->matcher != NULL);
    return prunes ? ts_min(2 * budget, TS_MAX_TREE_NODES - 1) : budget;
}

/* The prediction. */

static void add_predicted(ts_guide *guide, int budget, int most_depth) {
    int indexed = ts_min(ts_lookup_indexed(guide->index) + INDEXED_A_ROUND, guide->predicted_end);
    if (ts_lookup_extend(guide->index, guide->searched.data, indexed) != TS_OK) {
        drop_prediction(guide);
        return;
    }
    ts_lookup_tree room = {budget + 1, most_depth, guide->room.tokens, guide->room.parents, guide->room.scores};
    int nodes =
        ts_lookup_draft(guide->index, guide->searched.data, (int)(guide->searched.bytes / sizeof(int32_t)), &room);
    ts_loose_tree_add(&guide->drafted, &(ts_draft_tree){nodes, room.tokens, room.parents, room.scores});
}

/* The grammar. A depth-first walk copies `drafted` into `allowed`, with the matcher standing at the node in hand. */

typedef struct position {
    int drafted; /* whose children are the guesses at the next token; -1 if there are none */
    int allowed;
    int depth_left;
    double gain; /* what the grammar adds to the scores of those children */
} position;

static void copy_children(ts_guide *guide, position at);

/* The drafter's guess at a forced token is made certain. If it had none, its best guess stands in. */
static position after_forced(ts_guide *guide, position at, int32_t token) {
    double score = guide->allowed.nodes[at.allowed].score;
    position next = {-1, ts_loose_tree_add_child(&guide->allowed, at.allowed, token, score), at.depth_left - 1, 0};
    int right = at.drafted >= 0 ? ts_loose_tree_find_child(&guide->drafted, at.drafted, token) : 0;
    int guess = right == 0 && at.drafted >= 0 ? ts_loose_tree_best_child(&guide->drafted, at.drafted) : right;
    if (guess != 0) {
        next.drafted = guess;
        next.gain = right != 0 ? score - guide->drafted.nodes[guess].score : at.gain + log(STAND_IN_CHANCE);
    }
    return next;
}

static void go_on(ts_guide *guide, position at, bool extends) {
    int32_t forced[MOST_FORCED];
    int room = ts_min(ts_min(at.depth_left, MOST_FORCED), TS_MAX_LOOSE_NODES - guide->allowed.count);
    int count = extends ? ts_matcher_forced(guide->matcher, forced, room) : 0;
    int entered = 0;
    for (; entered < count && ts_matcher_enter(guide->matcher, forced[entered]); entered++) {
        at = after_forced(guide, at, forced[entered]);
    }
    if (at.drafted >= 0 && at.depth_left > 0) {
        copy_children(guide, at);
    }
    for (; entered > 0; entered--) {
        ts_matcher_leave(guide->matcher);
    }
}

/* Takes the forbidden children off the list, and returns their share of the parent's chance. */
static double prune_children(ts_guide *guide, int parent) {
    ts_loose_node *nodes = guide->drafted.nodes;
    double share = 0;
    for (int16_t *link = &nodes[parent].first_child; *link != 0;) {
        ts_loose_node *child = &nodes[*link];
        if (ts_matcher_allows(guide->matcher, child->token)) {
            link = &child->next_sibling;
        } else {
            share += exp(child->score - nodes[parent].score);
            *link = child->next_sibling;
        }
    }
    return share;
}

static void copy_children(ts_guide *guide, position at) {
    const ts_loose_node *nodes = guide->drafted.nodes;
    double gain = at.gain - log(1 - fmin(prune_children(guide, at.drafted), MOST_FORBIDDEN_SHARE));
    for (int child = nodes[at.drafted].first_child; child != 0 && guide->allowed.count < TS_MAX_LOOSE_NODES;
         child = nodes[child].next_sibling) {
        int copy = ts_loose_tree_add_child(&guide->allowed, at.allowed, nodes[child].token, nodes[child].score + gain);
        bool extends = exp(guide->allowed.nodes[copy].score) >= LEAST_CHANCE_TO_EXTEND;
        if ((extends || nodes[child].first_child != 0) && ts_clock_thread_seconds() < guide->deadline &&
            ts_matcher_enter(guide->matcher, nodes[child].token)) {
            go_on(guide, (position){child, copy, at.depth_left - 1, gain}, extends);
            ts_matcher_leave(guide->matcher);
        }
    }
}

/* A round. */

static void follow_text(ts_guide *guide) {
    const int32_t *tokens = (const int32_t *)guide->text->data + guide->followed;
    int count = (int)(guide->text->bytes / sizeof *tokens) - guide->followed;
    guide->followed += count;
    if (guide->grammar != NULL) {
        (void)ts_matcher_create(guide->grammar, &guide->matcher);
        ts_grammar_release(guide->grammar);
        guide->grammar = NULL;
    }
    if (guide->matcher != NULL && ts_matcher_commit(guide->matcher, tokens, count) != TS_OK) {
        drop_grammar(guide);
    }
    if (guide->index != NULL && ts_buffer_append(&guide->searched, tokens, count * sizeof *tokens) != TS_OK) {
        drop_prediction(guide);
    }
}

void ts_guide_improve(ts_guide *guide, int budget, ts_draft_tree *tree) {
    if (guide->text->bytes < guide->followed * sizeof(int32_t)) {
        tree->nodes = ts_min(tree->nodes, budget + 1);
        return;
    }
    double start = ts_clock_thread_seconds();
    follow_text(guide);
    /* The target adds a token of its own to any path. */
    int most_depth = ts_min(budget, guide->max_length - guide->followed - 1);
    ts_loose_tree *result = &guide->drafted;
    ts_loose_tree_start(result, tree->tokens[0]);
    ts_loose_tree_add(result, tree);
    if (guide->index != NULL) {
        add_predicted(guide, budget, most_depth);
    }
    if (guide->matcher != NULL) {
        result = &guide->allowed;
        ts_loose_tree_start(result, tree->tokens[0]);
        guide->deadline = ts_clock_thread_seconds() + LONGEST_TREE_SECONDS;
        go_on(guide, (position){.depth_left = most_depth}, true);
    }
    *tree = ts_loose_tree_take_best(result, budget + 1, &guide->room);
    guide->allowance = fmin(guide->allowance + TREE_SECONDS, SPARE_SECONDS) - (ts_clock_thread_seconds() - start);
    if (guide->allowance < 0) {
        drop_grammar(guide);
    }
}
