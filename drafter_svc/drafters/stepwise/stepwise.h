/* What the kinds share that run a decoder once for each depth of a tree. The first pass takes the rows that a round has
 * committed, and its last row gives depth 1. Each later one takes the frontier of beam.h. Drafted rows stay in the
 * cache only for their own draft.
 *
 * Such a kind is a ts_stepwise_form, which says how it loads and what its rows are made from. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_STEPWISE_STEPWISE_H
#define TS_DRAFTER_SVC_DRAFTERS_STEPWISE_STEPWISE_H

#include "common/decoder/decoder.h"
#include "common/decoder/embedding.h"
#include "drafter_svc/drafters/beam.h"
#include "drafter_svc/drafters/cached.h"

enum {
    TS_STEPWISE_ROWS = 512 /* in one pass */
};

typedef struct ts_stepwise_form ts_stepwise_form;

/* The first member of each such kind's own struct. The arena owns all that it points to. */
typedef struct ts_stepwise {
    ts_cached_drafter cached; /* A form's `read` sets its taps, max_context and lead, */
    ts_decoder_config config; /* and this. */
    ts_decoder *decoder;      /* Its `load` sets these two, and the candidates' vocabulary. */
    ts_embedding ends;

    const ts_stepwise_form *form;
    ts_arena *arena;
    ts_dtype dtype;
    ts_cache cache;
    ts_batch_builder context_stage;
    ts_candidates candidates;
    ts_beam beam;
    ts_view host_features, features; /* [TS_STEPWISE_ROWS, the width of the pass in hand] */
    bool projected;                  /* likewise */
} ts_stepwise;

struct ts_stepwise_form {
    size_t bytes; /* of the kind's own struct */
    /* Reads only configs. */
    ts_status (*read)(ts_stepwise *self, const ts_drafter_setup *setup);
    ts_status (*load)(ts_stepwise *self, const ts_drafter_setup *setup);
    /* Queues the making of the decoder's input for the batch. `parent_rows` is as in ts_frontier, and NULL if the rows
     * are committed ones, which then have their `features`. */
    ts_decoder_pass (*embed)(const ts_stepwise *self, const ts_batch *batch, const int32_t *parent_rows);
};

/* A loader into the drafter's arena. */
ts_loader ts_stepwise_loader(const ts_stepwise *self, const ts_drafter_setup *setup, ts_checkpoint *checkpoint);

/* These are members of ts_drafter_kind, the first two once they are given a form. */
ts_status ts_stepwise_describe(const ts_stepwise_form *form, const ts_drafter_setup *setup, ts_drafter_info *out);
ts_status ts_stepwise_create(const ts_drafter_kind *kind, const ts_stepwise_form *form, const ts_drafter_setup *setup,
                             ts_drafter **out);
void ts_stepwise_destroy(ts_drafter *drafter);
void ts_stepwise_fill_cache(ts_drafter *drafter);
ts_status ts_stepwise_flush(ts_drafter *drafter, ts_draft_seq *const *seqs, int count, int *most_tokens);
ts_status ts_stepwise_propose(ts_drafter *drafter, const ts_draft_query *queries, int count, const ts_depth_rule *rule,
                              ts_draft_tree *trees);

#define TS_STEPWISE_DRAFTER_MEMBERS                                                                                    \
    TS_CACHED_DRAFTER_MEMBERS, .destroy = ts_stepwise_destroy, .fill_cache = ts_stepwise_fill_cache,                   \
                               .flush = ts_stepwise_flush, .propose = ts_stepwise_propose

#endif
