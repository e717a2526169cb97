/* DFlash, DFlash2 and DSpark as a kind of drafter. */
#include "drafter_svc/drafters/cached.h"
#include "drafter_svc/drafters/dflash/dflash.h"
#include "kernels/base/arithmetic.h"

#include <stdlib.h>

typedef struct dflash_drafter {
    ts_cached_drafter cached;
    ts_dflash *dflash;
} dflash_drafter;

static ts_dflash *model_of(ts_drafter *drafter) {
    return ((dflash_drafter *)drafter)->dflash;
}

static ts_drafter_info info_of(const ts_dflash_config *config) {
    return (ts_drafter_info){.taps = config->taps, .max_depth = config->depths, .draft_rows = config->block};
}

static ts_status describe(const ts_drafter_setup *setup, ts_drafter_info *out) {
    ts_dflash_config config;
    TS_TRY(ts_dflash_config_read(setup->drafter, setup->target_config, setup->named_tokens, &config));
    *out = info_of(&config);
    return TS_OK;
}

static ts_status create(const ts_drafter_setup *setup, ts_drafter **out) {
    ts_dflash_config config;
    TS_TRY(ts_dflash_config_read(setup->drafter, setup->target_config, setup->named_tokens, &config));
    ts_dflash_setup own = {.drafter = setup->drafter,
                           .config = &config,
                           .target = setup->target,
                           .target_config = setup->target_config,
                           .limits = ts_dflash_limits(setup->dtype),
                           .reading = setup->reading,
                           .weight_bits = setup->weight_bits,
                           .lent_embedding = setup->lent_embedding,
                           .beam_width = setup->shape.width};
    own.limits.cache_tokens = setup->cache_tokens;
    ts_dflash *dflash;
    TS_TRY(ts_dflash_create(setup->device, &own, &dflash));
    dflash_drafter *self = malloc(sizeof *self);
    if (self == NULL) {
        ts_dflash_destroy(dflash);
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    ts_page_pool *pool = ts_dflash_pages(dflash);
    *self = (dflash_drafter){
        .cached = {.base = {&TS_DFLASH_DRAFTER, info_of(&config), setup->device, pool, ts_dflash_memory(dflash)},
                   .pool = pool,
                   .max_context = config.max_context,
                   .caches_prefixes = setup->caches_prefixes},
        .dflash = dflash};
    *out = &self->cached.base;
    return TS_OK;
}

static void destroy(ts_drafter *drafter) {
    ts_dflash_destroy(model_of(drafter));
    free(drafter);
}

/* One pass takes features that are all projected, or all not. */
static ts_status flush_alike(ts_drafter *drafter, ts_draft_seq *const *seqs, int count, bool projected,
                             int *most_tokens) {
    const ts_cached_drafter *cached = (ts_cached_drafter *)drafter;
    ts_context_item items[TS_DRAFT_CALL_SEQUENCES] = {0};
    ts_cached_seq *taken[TS_DRAFT_CALL_SEQUENCES];
    int taken_count = 0;
    for (int i = 0; i < count; i++) {
        ts_cached_seq *seq = (ts_cached_seq *)seqs[i];
        int rows = ts_cached_pending(cached, seq);
        if (rows > 0 && seq->base.features.projected == projected &&
            ts_page_pool_reserve(cached->pool, &seq->cache, seq->cache.length + rows) == TS_OK) {
            items[taken_count] =
                (ts_context_item){&seq->cache, ts_cached_features(seq), seq->base.features.dtype, rows, projected};
            taken[taken_count++] = seq;
            *most_tokens = ts_max(*most_tokens, rows);
        }
    }
    TS_TRY(taken_count > 0 ? ts_dflash_extend(model_of(drafter), items, taken_count) : TS_OK);
    for (int i = 0; i < taken_count; i++) {
        ts_cached_settle(cached, taken[i]);
    }
    return TS_OK;
}

static ts_status flush(ts_drafter *drafter, ts_draft_seq *const *seqs, int count, int *most_tokens) {
    *most_tokens = 0;
    TS_TRY(flush_alike(drafter, seqs, count, false, most_tokens));
    return flush_alike(drafter, seqs, count, true, most_tokens);
}

static ts_status propose(ts_drafter *drafter, const ts_draft_query *queries, int count, const ts_depth_rule *rule,
                         ts_draft_tree *trees) {
    (void)rule;
    ts_draft_item items[TS_DRAFT_CALL_SEQUENCES] = {0};
    for (int i = 0; i < count; i++) {
        items[i] = (ts_draft_item){.sequence = &((ts_cached_seq *)queries[i].seq)->cache,
                                   .anchor = ts_draft_seq_root(queries[i].seq),
                                   .budget = queries[i].budget,
                                   .sampling = queries[i].sampling};
    }
    return ts_dflash_draft(model_of(drafter), items, count, trees);
}

static void fill_cache(ts_drafter *drafter) {
    ts_dflash_fill_cache(model_of(drafter), 1);
}

static ts_status read_logits(ts_drafter *drafter, float *out) {
    return ts_dflash_read_logits(model_of(drafter), 0, out);
}

const ts_drafter_kind TS_DFLASH_DRAFTER = {.describe = describe,
                                           .create = create,
                                           .destroy = destroy,
                                           .flush = flush,
                                           .propose = propose,
                                           .fill_cache = fill_cache,
                                           .read_logits = read_logits,
                                           TS_CACHED_DRAFTER_MEMBERS};
