#include "drafter_svc/drafters/cached.h"

#include "kernels/base/arithmetic.h"
#include "kernels/math/noise.h"

#include <stdlib.h>

enum {
    MAX_BACKLOG_BYTES = 2 << 20,
    WORTH_CACHING_TOKENS = 4 * TS_PAGE_TOKENS,
};

/* Pages are filed under the tokens that their rows hold. */
static const int32_t *row_tokens(const ts_cached_drafter *drafter, const ts_draft_seq *seq) {
    return (const int32_t *)seq->text->data + drafter->lead;
}

int ts_cached_pending(const ts_cached_drafter *drafter, const ts_cached_seq *seq) {
    size_t row_bytes = seq->base.features.row_bytes;
    int end = ts_draft_seq_length(&seq->base) - drafter->lead;
    end = row_bytes > 0 ? ts_min(end, seq->backlog_start + (int)(seq->backlog.bytes / row_bytes)) : end;
    return ts_max(0, end - seq->cache.length);
}

const void *ts_cached_features(const ts_cached_seq *seq) {
    return (const char *)seq->backlog.data + (seq->cache.length - seq->backlog_start) * seq->base.features.row_bytes;
}

const int32_t *ts_cached_tokens(const ts_cached_drafter *drafter, const ts_cached_seq *seq) {
    return row_tokens(drafter, &seq->base) + seq->cache.length;
}

static void drop_features_before(ts_cached_seq *seq, int position) {
    ts_buffer *backlog = &seq->backlog;
    size_t dropped = ts_max(0, position - seq->backlog_start) * seq->base.features.row_bytes;
    if (dropped == 0) {
        return;
    }
    seq->backlog_start = position;
    ts_buffer_drop_front(backlog, dropped);
    ts_buffer smaller = {0};
    if (backlog->capacity >= MAX_BACKLOG_BYTES && ts_buffer_append(&smaller, backlog->data, backlog->bytes) == TS_OK) {
        ts_buffer_free(backlog);
        *backlog = smaller;
    }
}

/* A row that may run again keeps its features, and its page stays the sequence's own. */
void ts_cached_settle(const ts_cached_drafter *drafter, ts_cached_seq *seq) {
    int length = seq->cache.length;
    seq->cache.length -= drafter->drafts_from_last_row && length > 0;
    drop_features_before(seq, seq->cache.length);
    if (drafter->caches_prefixes) {
        ts_page_pool_publish(drafter->pool, &seq->cache, row_tokens(drafter, &seq->base));
    }
    seq->cache.length = length;
}

ts_status ts_cached_open(ts_drafter *drafter, const ts_draft_seq *form, int context, ts_draft_seq **out, int *cached) {
    const ts_cached_drafter *self = (ts_cached_drafter *)drafter;
    ts_cached_seq *seq = malloc(sizeof *seq);
    if (seq == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    *seq = (ts_cached_seq){.base = *form, .cache.salt = form->cache_salt};
    /* No row holds the first tokens, but all depend on them. */
    for (int i = 0; i < self->lead; i++) {
        seq->cache.salt = ts_mix64(ts_mix64(seq->cache.salt) ^ (uint32_t)((const int32_t *)form->text->data)[i]);
    }
    ts_page_pool_attach(self->pool, &seq->cache, row_tokens(self, form), ts_max(0, context - self->lead));
    *cached = seq->backlog_start = seq->cache.length;
    *out = &seq->base;
    return TS_OK;
}

int ts_cached_close(ts_drafter *drafter, ts_draft_seq *seq) {
    ts_cached_seq *own = (ts_cached_seq *)seq;
    int published = own->cache.published * TS_PAGE_TOKENS;
    ts_page_pool_release(((ts_cached_drafter *)drafter)->pool, &own->cache);
    ts_buffer_free(&own->backlog);
    free(own);
    return published;
}

ts_status ts_cached_append(ts_drafter *drafter, ts_draft_seq *seq, const void *features, int rows) {
    (void)drafter;
    return ts_buffer_append(&((ts_cached_seq *)seq)->backlog, features, rows * seq->features.row_bytes);
}

ts_status ts_cached_reserve(ts_drafter *drafter, ts_draft_seq *seq, int context) {
    const ts_cached_drafter *self = (ts_cached_drafter *)drafter;
    int needed = context + drafter->info.draft_rows;
    int most = ts_min(self->max_context, ts_page_pool_total_tokens(self->pool));
    if (needed > most) {
        return TS_FAIL(TS_UNSUPPORTED, "a draft needs %d tokens of context, and the drafter holds %d", needed, most);
    }
    return ts_page_pool_reserve(self->pool, &((ts_cached_seq *)seq)->cache, needed);
}

/* The kept features are large, or they end a prompt or an output and are worth having in the prefix cache. A drafter
 * that needs none reads a prompt while the verifier does. */
bool ts_cached_is_behind(const ts_drafter *drafter, const ts_draft_seq *seq, ts_draft_moment moment) {
    const ts_cached_drafter *self = (const ts_cached_drafter *)drafter;
    int pending = ts_cached_pending(self, (const ts_cached_seq *)seq);
    bool is_early = seq->features.row_bytes == 0 && moment == TS_DRAFT_IN_PROMPT;
    return pending * seq->features.row_bytes >= MAX_BACKLOG_BYTES ||
           ((is_early || (self->caches_prefixes && moment != TS_DRAFT_IN_OUTPUT)) && pending >= WORTH_CACHING_TOKENS);
}

ts_status ts_cached_pretend(ts_drafter *drafter, ts_draft_seq *seq, int context) {
    const ts_cached_drafter *self = (ts_cached_drafter *)drafter;
    ts_cached_seq *own = (ts_cached_seq *)seq;
    TS_TRY(ts_page_pool_reserve(self->pool, &own->cache, ts_draft_seq_length(seq) - 1 + drafter->info.draft_rows));
    own->cache.length = own->backlog_start = context;
    own->backlog.bytes = 0;
    return TS_OK;
}
