/* Prompt lookup (n-gram drafting) as a kind of drafter. A sequence's index is made from its tokens alone, so it needs
 * nothing from a verifier, and one that was preempted or moved simply gets a new one. */
#include "drafter_svc/drafters/drafter.h"
#include "drafter_svc/drafters/lookup/lookup.h"
#include "kernels/base/arithmetic.h"

#include <stdlib.h>

enum {
    EXPECTED_OUTPUT_TOKENS = 8192, /* at most; few outputs reach a higher limit */
    /* A long prompt is indexed in pieces, mostly while the verifier reads it, so that it holds no round up. */
    PIECE_TOKENS = 8192,
};

extern const ts_drafter_kind TS_LOOKUP_DRAFTER;

typedef struct lookup_drafter {
    ts_drafter base;
    ts_tree_room rooms[TS_DRAFT_CALL_SEQUENCES]; /* of the last proposal */
} lookup_drafter;

typedef struct lookup_seq {
    ts_draft_seq base;
    ts_lookup *index;
} lookup_seq;

static ts_lookup *index_of(const ts_draft_seq *seq) {
    return ((const lookup_seq *)seq)->index;
}

static ts_status describe(const ts_drafter_setup *setup, ts_drafter_info *out) {
    (void)setup;
    *out = (ts_drafter_info){.max_depth = TS_MAX_TREE_NODES - 1, .is_cheap = true};
    return TS_OK;
}

static ts_status create(const ts_drafter_setup *setup, ts_drafter **out) {
    lookup_drafter *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    self->base.kind = &TS_LOOKUP_DRAFTER;
    *out = &self->base;
    return describe(setup, &self->base.info);
}

static void destroy(ts_drafter *drafter) {
    free(drafter);
}

static ts_status open_seq(ts_drafter *drafter, const ts_draft_seq *form, int context, ts_draft_seq **out, int *cached) {
    (void)drafter, (void)context;
    ts_lookup *index;
    TS_TRY(ts_lookup_create(ts_min(form->max_length, ts_draft_seq_length(form) + EXPECTED_OUTPUT_TOKENS), &index));
    lookup_seq *self = malloc(sizeof *self);
    if (self == NULL) {
        ts_lookup_destroy(index);
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    *self = (lookup_seq){*form, index};
    *out = &self->base;
    *cached = 0;
    return TS_OK;
}

static int close_seq(ts_drafter *drafter, ts_draft_seq *seq) {
    (void)drafter;
    ts_lookup_destroy(index_of(seq));
    free(seq);
    return 0;
}

static int unindexed(const ts_draft_seq *seq) {
    return ts_draft_seq_length(seq) - ts_lookup_indexed(index_of(seq));
}

static bool is_behind(const ts_drafter *drafter, const ts_draft_seq *seq, ts_draft_moment moment) {
    (void)drafter;
    return moment == TS_DRAFT_IN_PROMPT && unindexed(seq) > 0;
}

static ts_status flush(ts_drafter *drafter, ts_draft_seq *const *seqs, int count, int *most_tokens) {
    (void)drafter;
    *most_tokens = 0;
    for (int i = 0; i < count; i++) {
        ts_lookup *index = index_of(seqs[i]);
        int tokens = ts_min(unindexed(seqs[i]), PIECE_TOKENS);
        TS_TRY(tokens > 0 ? ts_lookup_extend(index, seqs[i]->text->data, ts_lookup_indexed(index) + tokens) : TS_OK);
        *most_tokens = ts_max(*most_tokens, tokens);
    }
    return TS_OK;
}

static ts_status propose(ts_drafter *drafter, const ts_draft_query *queries, int count, const ts_depth_rule *rule,
                         ts_draft_tree *trees) {
    (void)rule;
    lookup_drafter *self = (lookup_drafter *)drafter;
    for (int i = 0; i < count; i++) {
        const ts_draft_seq *seq = queries[i].seq;
        int length = ts_draft_seq_length(seq);
        ts_tree_room *room = &self->rooms[i];
        /* The target adds a token of its own to any path. */
        ts_lookup_tree tree = {queries[i].budget + 1, seq->max_length - length - 1, room->tokens, room->parents,
                               room->scores};
        int nodes = ts_lookup_draft(index_of(seq), seq->text->data, length, &tree);
        trees[i] = (ts_draft_tree){nodes, tree.tokens, tree.parents, tree.scores};
    }
    return TS_OK;
}

const ts_drafter_kind TS_LOOKUP_DRAFTER = {.word = "lookup",
                                           .describe = describe,
                                           .create = create,
                                           .destroy = destroy,
                                           .open = open_seq,
                                           .close = close_seq,
                                           .is_behind = is_behind,
                                           .flush = flush,
                                           .propose = propose};
