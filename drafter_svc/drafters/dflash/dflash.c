/* Loads and frees a DFlash model, and serves the reads that tests and benchmarks make. */
#include "drafter_svc/drafters/dflash/internal.h"

#include "drafter_svc/drafters/loading.h"
#include "kernels/base/arithmetic.h"

#include <stdlib.h>

enum {
    MIN_CONTEXT_ROWS = 8 /* most accepted paths then share one graph */
};

static void allocate_buffers(ts_dflash *dflash, int block_rows, int beam_width) {
    const ts_model_limits *limits = &dflash->limits;
    ts_arena *arena = dflash->arena;
    size_t sequences = limits->max_sequences;
    int width = dflash->config.taps.count * dflash->config.decoder.hidden;
    dflash->items = ts_arena_alloc_host(arena, sequences * sizeof *dflash->items);
    dflash->features = dflash->host_features = ts_arena_view(arena, limits->dtype, limits->max_rows, width);
    dflash->host_features.data =
        ts_arena_alloc_host(arena, (size_t)limits->max_rows * width * ts_dtype_size(limits->dtype));
    dflash->context = ts_arena_view(arena, limits->dtype, limits->max_rows, dflash->config.decoder.hidden);

    dflash->block_tokens = ts_arena_alloc_host(arena, block_rows * sizeof(int32_t));
    if (dflash->config.markov_rank > 0) {
        ts_candidates_allocate(&dflash->candidates, arena, TS_MARKOV_LOGIT_ROWS, TS_MAX_FRONTIER);
        ts_markov_head_allocate(&dflash->markov, arena, &dflash->candidates, beam_width);
        return;
    }
    if (dflash->config.selector_rank > 0) {
        ts_candidates_allocate(&dflash->candidates, arena, block_rows, dflash->config.selector_k);
        ts_selector_allocate(&dflash->selector, arena, &dflash->candidates);
        return;
    }
    ts_candidates_allocate(&dflash->candidates, arena, block_rows, TS_MAX_TREE_NODES);
    size_t tree_bytes = sizeof(ts_span) + TS_MAX_TREE_NODES * (2 * sizeof(int32_t) + sizeof(double));
    dflash->trees = ts_arena_alloc(arena, sequences * tree_bytes);
    dflash->host_trees = ts_arena_alloc_host(arena, sequences * tree_bytes);
}

ts_model_limits ts_dflash_limits(ts_dtype dtype) {
    return (ts_model_limits){.dtype = dtype, .max_rows = 512, .max_sequences = TS_DRAFT_CALL_SEQUENCES};
}

static ts_loader loader_of(const ts_dflash *dflash, const ts_dflash_setup *setup, ts_checkpoint *checkpoint) {
    ts_loader loader = ts_loader_create(checkpoint, dflash->device, dflash->arena, setup->limits.dtype, setup->reading);
    loader.weight_bits = setup->weight_bits;
    return loader;
}

static ts_status load_weights(ts_dflash *dflash, const ts_dflash_setup *setup) {
    int bits = setup->weight_bits;
    if (bits != 0 && bits != 16 && bits != 8 && bits != 4) {
        return TS_FAIL(TS_INVALID, "a drafter's weights have 16, 8 or 4 bits, not %d", bits);
    }
    ts_loader loader = loader_of(dflash, setup, setup->target);
    const ts_target_config *target = setup->target_config;
    const ts_dflash_config *config = &dflash->config;
    int reduced = config->draft_vocabulary;
    /* A Markov head has no rows for padding that only this target has. */
    int whole = config->markov_rank > 0 ? ts_min(config->vocabulary, target->vocabulary) : target->vocabulary;
    ts_embedding vocabulary = ts_load_targets_table(&loader, target, setup->lent_embedding);
    vocabulary.head = reduced > 0 ? NULL : ts_embedding_load_head(&loader, target, (ts_range){0, whole});
    TS_TRY(ts_loader_finish(&loader));
    loader = loader_of(dflash, setup, setup->drafter);
    ts_draft_vocabulary *drafted = &dflash->candidates.vocabulary;
    if (reduced > 0) {
        vocabulary.head = ts_load_linear(&loader, "lm_head", reduced, target->decoder.hidden);
        *drafted = ts_draft_vocabulary_load(&loader, reduced, target->vocabulary, setup->limits.max_sequences);
    } else {
        *drafted = ts_draft_vocabulary_leading(&loader, whole, target->vocabulary, setup->limits.max_sequences);
    }
    if (config->markov_rank > 0) {
        dflash->markov = ts_markov_head_load(&loader, config, drafted->size);
    }
    if (config->selector_rank > 0) {
        dflash->selector = ts_selector_load(&loader, config);
    }
    return ts_dflash_model_load(&loader, &dflash->config, vocabulary, &dflash->model);
}

static ts_status load(ts_dflash *dflash, const ts_dflash_setup *setup) {
    const ts_dflash_config *config = &dflash->config;
    const ts_model_limits *limits = &dflash->limits;
    ts_device *device = dflash->device;
    TS_TRY(ts_arena_create(device, &dflash->arena));
    TS_TRY(load_weights(dflash, setup));
    size_t weight_bytes = ts_arena_device_bytes(dflash->arena);

    ts_model_limits block_limits = *limits;
    block_limits.max_rows = limits->max_sequences * config->block;
    ts_dflash_model_allocate(&dflash->model, dflash->arena, limits->dtype,
                             ts_max(limits->max_rows, block_limits.max_rows));
    TS_TRY(ts_cache_create(device, dflash->arena, limits, ts_decoder_cache_shape(&config->decoder, TS_SINGLE_RANK),
                           &dflash->cache));
    ts_batch_builder_init(&dflash->context_stage, device, dflash->arena, limits, dflash->cache.slots,
                          config->max_context, MIN_CONTEXT_ROWS);
    ts_batch_builder_init(&dflash->candidates.stage, device, dflash->arena, &block_limits, dflash->cache.slots,
                          config->max_context + config->block, 1);
    allocate_buffers(dflash, block_limits.max_rows, setup->beam_width);
    dflash->plan = ts_memory_plan_of(device, dflash->arena, weight_bytes, limits, &dflash->cache);
    return ts_device_sync(device);
}

ts_status ts_dflash_create(ts_device *device, const ts_dflash_setup *setup, ts_dflash **out) {
    ts_dflash *dflash = malloc(sizeof *dflash);
    if (dflash == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    *dflash = (ts_dflash){.device = device, .config = *setup->config, .limits = setup->limits};
    ts_status status = load(dflash, setup);
    if (status != TS_OK) {
        ts_dflash_destroy(dflash);
        dflash = NULL;
    }
    *out = dflash;
    return status;
}

void ts_dflash_destroy(ts_dflash *dflash) {
    if (dflash != NULL) {
        ts_page_pool_destroy(dflash->cache.pool);
        ts_arena_destroy(dflash->arena);
        free(dflash);
    }
}

ts_page_pool *ts_dflash_pages(ts_dflash *dflash) {
    return dflash->cache.pool;
}

ts_memory_plan ts_dflash_memory(const ts_dflash *dflash) {
    return dflash->plan;
}

void ts_dflash_fill_cache(ts_dflash *dflash, uint64_t seed) {
    ts_cache_fill_random(dflash->device, &dflash->cache, seed);
}

ts_status ts_dflash_read_context(ts_dflash *dflash, int rows, float *out) {
    size_t count = (size_t)rows * dflash->config.decoder.hidden;
    ts_view landing = dflash->host_features; /* at least as wide as the context, and free once the copy has run */
    ts_device_copy(dflash->device, landing.data, dflash->context.data, count * ts_dtype_size(landing.dtype));
    TS_TRY(ts_device_sync(dflash->device));
    ts_convert(out, TS_F32, landing.data, landing.dtype, count);
    return TS_OK;
}

ts_status ts_dflash_read_logits(ts_dflash *dflash, int item, float *out) {
    const ts_draft_vocabulary *vocabulary = &dflash->candidates.vocabulary;
    size_t rows = dflash->config.depths;
    ts_device_copy(dflash->device, out, ts_view_from_row(ts_dflash_slot_logits(dflash), item * rows).data,
                   rows * vocabulary->size * sizeof *out);
    TS_TRY(ts_device_sync(dflash->device));
    return ts_draft_vocabulary_spread_logits(vocabulary, out, rows);
}
