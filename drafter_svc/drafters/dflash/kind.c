/* DFlash as a kind of drafter: the sequences' pages in its cache, and the features that fill them.
 *
 * Features wait in host memory until a tree needs them. So a round that is not drafted for costs the device nothing.
 */
#include "drafter_svc/drafters/dflash/dflash.h"
#include "kernels/base/arithmetic.h"

#include <stdlib.h>

enum {
    MAX_BACKLOG_BYTES = 2 << 20,
    WORTH_CACHING_TOKENS = 4 * TS_PAGE_TOKENS,
};

typedef struct dflash_drafter {
    ts_drafter base;
    ts_dflash *dflash;
    int max_context;
    bool caches_prefixes;
} dflash_drafter;

typedef struct dflash_seq {
    ts_draft_seq base;
    ts_kv_sequence cache;
    ts_buffer backlog; /* the features of the committed tokens after the cache's */
} dflash_seq;

static ts_dflash *model_of(ts_drafter *drafter) {
    return ((dflash_drafter *)drafter)->dflash;
}

static ts_page_pool *pool_of(ts_drafter *drafter) {
    return ts_dflash_pages(model_of(drafter));
}

static ts_drafter_info info_of(const ts_dflash_config *config) {
    return (ts_drafter_info){.taps = config->taps, .max_depth = config->block - 1};
}

/* `out` points to `config`. */
static ts_status read_setup(const ts_drafter_setup *setup, ts_dflash_config *config, ts_dflash_setup *out) {
    *out = (ts_dflash_setup){.drafter = setup->drafter,
                             .config = config,
                             .target = setup->target,
                             .target_config = setup->target_config,
                             .limits = ts_dflash_limits(setup->dtype),
                             .reading = setup->reading,
                             .weight_bits = setup->weight_bits};
    out->limits.cache_tokens = setup->cache_tokens;
    return ts_dflash_config_read(setup->drafter, setup->target_config, setup->named_tokens, config);
}

static ts_status describe(const ts_drafter_setup *setup, ts_drafter_info *out) {
    ts_dflash_config config;
    TS_TRY(ts_dflash_config_read(setup->drafter, setup->target_config, setup->named_tokens, &config));
    *out = info_of(&config);
    return TS_OK;
}

static ts_status plan(const ts_device_options *device, const ts_drafter_setup *setup, ts_memory_plan *out) {
    ts_dflash_config config;
    ts_dflash_setup own;
    TS_TRY(read_setup(setup, &config, &own));
    return ts_dflash_plan(device, &own, out);
}

static ts_status create(const ts_drafter_setup *setup, ts_drafter **out) {
    ts_dflash_config config;
    ts_dflash_setup own;
    ts_dflash *dflash;
    TS_TRY(read_setup(setup, &config, &own));
    TS_TRY(ts_dflash_create(setup->device, &own, &dflash));
    dflash_drafter *self = malloc(sizeof *self);
    if (self == NULL) {
        ts_dflash_destroy(dflash);
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    *self = (dflash_drafter){.base = {&TS_DFLASH_DRAFTER, info_of(&config), setup->device, ts_dflash_pages(dflash)},
                             .dflash = dflash,
                             .max_context = config.max_context,
                             .caches_prefixes = setup->caches_prefixes};
    *out = &self->base;
    return TS_OK;
}

static void destroy(ts_drafter *drafter) {
    ts_dflash_destroy(model_of(drafter));
    free(drafter);
}

static ts_status open_seq(ts_drafter *drafter, const ts_draft_seq *form, int context, ts_draft_seq **out, int *cached) {
    dflash_seq *self = malloc(sizeof *self);
    if (self == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    *self = (dflash_seq){.base = *form, .cache.salt = form->cache_salt};
    ts_page_pool_attach(pool_of(drafter), &self->cache, form->text->data, context);
    *cached = self->cache.length;
    *out = &self->base;
    return TS_OK;
}

static int close_seq(ts_drafter *drafter, ts_draft_seq *seq) {
    dflash_seq *self = (dflash_seq *)seq;
    int published = self->cache.published * TS_PAGE_TOKENS;
    ts_page_pool_release(pool_of(drafter), &self->cache);
    ts_buffer_free(&self->backlog);
    free(self);
    return published;
}

static ts_status append(ts_drafter *drafter, ts_draft_seq *seq, const void *features, int rows) {
    (void)drafter;
    return ts_buffer_append(&((dflash_seq *)seq)->backlog, features, rows * seq->features.row_bytes);
}

static ts_status reserve(ts_drafter *drafter, ts_draft_seq *seq, int context) {
    int needed = context + drafter->info.max_depth + 1;
    int most = ts_min(((dflash_drafter *)drafter)->max_context, ts_page_pool_total_tokens(drafter->pages));
    if (needed > most) {
        return TS_FAIL(TS_UNSUPPORTED, "a draft needs %d tokens of context, and the drafter holds %d", needed, most);
    }
    return ts_page_pool_reserve(pool_of(drafter), &((dflash_seq *)seq)->cache, needed);
}

static int backlog_rows(const dflash_seq *self) {
    return (int)(self->backlog.bytes / self->base.features.row_bytes);
}

/* The kept features are large, or they end a prompt or an output and are worth having in the prefix cache. */
static bool is_behind(const ts_drafter *drafter, const ts_draft_seq *seq, ts_draft_moment moment) {
    const dflash_seq *self = (const dflash_seq *)seq;
    return self->backlog.bytes >= MAX_BACKLOG_BYTES ||
           (((const dflash_drafter *)drafter)->caches_prefixes && moment != TS_DRAFT_IN_OUTPUT &&
            backlog_rows(self) >= WORTH_CACHING_TOKENS);
}

static void finish_flush(ts_drafter *drafter, dflash_seq *self) {
    self->backlog.bytes = 0;
    if (self->backlog.capacity >= MAX_BACKLOG_BYTES) {
        ts_buffer_free(&self->backlog);
    }
    /* A text whose owner ran out of memory may lack the last tokens, and no page may be filed under those. */
    if (((dflash_drafter *)drafter)->caches_prefixes && self->cache.length <= ts_draft_seq_length(&self->base)) {
        ts_page_pool_publish(pool_of(drafter), &self->cache, self->base.text->data);
    }
}

/* One pass takes features that are all projected, or all not. */
static ts_status flush_alike(ts_drafter *drafter, ts_draft_seq *const *seqs, int count, bool projected,
                             int *most_tokens) {
    ts_context_item items[TS_DRAFT_CALL_SEQUENCES] = {0};
    dflash_seq *taken[TS_DRAFT_CALL_SEQUENCES];
    int taken_count = 0;
    for (int i = 0; i < count; i++) {
        dflash_seq *self = (dflash_seq *)seqs[i];
        int rows = backlog_rows(self);
        if (rows > 0 && self->base.features.projected == projected &&
            ts_page_pool_reserve(pool_of(drafter), &self->cache, self->cache.length + rows) == TS_OK) {
            items[taken_count] =
                (ts_context_item){&self->cache, self->backlog.data, self->base.features.dtype, rows, projected};
            taken[taken_count++] = self;
            *most_tokens = ts_max(*most_tokens, rows);
        }
    }
    TS_TRY(taken_count > 0 ? ts_dflash_extend(model_of(drafter), items, taken_count) : TS_OK);
    for (int i = 0; i < taken_count; i++) {
        finish_flush(drafter, taken[i]);
    }
    return TS_OK;
}

static ts_status flush(ts_drafter *drafter, ts_draft_seq *const *seqs, int count, int *most_tokens) {
    *most_tokens = 0;
    TS_TRY(flush_alike(drafter, seqs, count, false, most_tokens));
    return flush_alike(drafter, seqs, count, true, most_tokens);
}

static ts_status propose(ts_drafter *drafter, const ts_draft_query *queries, int count, ts_draft_tree *trees) {
    ts_draft_item items[TS_DRAFT_CALL_SEQUENCES] = {0};
    for (int i = 0; i < count; i++) {
        dflash_seq *self = (dflash_seq *)queries[i].seq;
        const int32_t *text = self->base.text->data;
        items[i] = (ts_draft_item){.sequence = &self->cache,
                                   .anchor = text[ts_draft_seq_length(&self->base) - 1],
                                   .budget = queries[i].budget,
                                   .sampling = queries[i].sampling};
    }
    return ts_dflash_draft(model_of(drafter), items, count, trees);
}

static void fill_cache(ts_drafter *drafter) {
    ts_dflash_fill_cache(model_of(drafter), 1);
}

static ts_status pretend(ts_drafter *drafter, ts_draft_seq *seq, int context) {
    ts_kv_sequence *cache = &((dflash_seq *)seq)->cache;
    TS_TRY(ts_page_pool_reserve(pool_of(drafter), cache, context + drafter->info.max_depth + 1));
    cache->length = context;
    return TS_OK;
}

static ts_status read_logits(ts_drafter *drafter, float *out) {
    return ts_dflash_read_logits(model_of(drafter), 0, out);
}

const ts_drafter_kind TS_DFLASH_DRAFTER = {.describe = describe,
                                           .plan = plan,
                                           .create = create,
                                           .destroy = destroy,
                                           .open = open_seq,
                                           .close = close_seq,
                                           .append = append,
                                           .reserve = reserve,
                                           .is_behind = is_behind,
                                           .flush = flush,
                                           .propose = propose,
                                           .fill_cache = fill_cache,
                                           .pretend = pretend,
                                           .read_logits = read_logits};
