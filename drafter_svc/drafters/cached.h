/* The sequences of a drafter that has a paged cache: their pages, and the features that will fill them.
 *
 * Features wait in host memory until a tree needs them. So a round that is not drafted for costs the device nothing. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_CACHED_H
#define TS_DRAFTER_SVC_DRAFTERS_CACHED_H

#include "drafter_svc/drafters/drafter.h"

/* The first member of such a kind's own struct. */
typedef struct ts_cached_drafter {
    ts_drafter base;
    ts_page_pool *pool;
    int max_context;
    int lead; /* Row t of the cache depends on the tokens up to t + lead. */
    /* The last row that is committed gives the first depth of a tree, so no draft can do without running it. */
    bool drafts_from_last_row;
    bool caches_prefixes;
} ts_cached_drafter;

typedef struct ts_cached_seq {
    ts_draft_seq base;
    ts_kv_sequence cache;
    ts_buffer backlog; /* the features from position `backlog_start` on */
    int backlog_start;
} ts_cached_seq;

/* The rows that could be added to its cache now. */
int ts_cached_pending(const ts_cached_drafter *drafter, const ts_cached_seq *seq);

/* The features and the tokens of those rows. */
const void *ts_cached_features(const ts_cached_seq *seq);
const int32_t *ts_cached_tokens(const ts_cached_drafter *drafter, const ts_cached_seq *seq);

/* Call once rows have been added. Drops their features, and lets others find their pages. */
void ts_cached_settle(const ts_cached_drafter *drafter, ts_cached_seq *seq);

/* These are members of ts_drafter_kind. */
ts_status ts_cached_open(ts_drafter *drafter, const ts_draft_seq *form, int context, ts_draft_seq **out, int *cached);
int ts_cached_close(ts_drafter *drafter, ts_draft_seq *seq);
ts_status ts_cached_append(ts_drafter *drafter, ts_draft_seq *seq, const void *features, int rows);
ts_status ts_cached_reserve(ts_drafter *drafter, ts_draft_seq *seq, int context);
bool ts_cached_is_behind(const ts_drafter *drafter, const ts_draft_seq *seq, ts_draft_moment moment);
ts_status ts_cached_pretend(ts_drafter *drafter, ts_draft_seq *seq, int context);

#define TS_CACHED_DRAFTER_MEMBERS                                                                                      \
    .open = ts_cached_open, .close = ts_cached_close, .append = ts_cached_append, .reserve = ts_cached_reserve,        \
    .is_behind = ts_cached_is_behind, .pretend = ts_cached_pretend

#endif
