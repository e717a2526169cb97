/* Plans, loads and frees a DFlash model, and serves the reads that tests and benchmarks make. */
#include "drafter_svc/drafters/dflash/internal.h"

#include "kernels/base/arithmetic.h"

#include <stdlib.h>

enum {
    MIN_CONTEXT_ROWS = 8 /* most accepted paths then share one graph */
};

static void allocate_buffers(ts_dflash *dflash, const ts_model_limits *block_limits) {
    const ts_model_limits *limits = &dflash->limits;
    ts_arena *arena = dflash->arena;
    size_t sequences = limits->max_sequences;
    int width = dflash->config.taps.count * dflash->config.decoder.hidden;
    dflash->items = ts_arena_alloc_host(arena, sequences * sizeof *dflash->items);
    dflash->features = dflash->host_features = ts_arena_view(arena, limits->dtype, limits->max_rows, width);
    dflash->host_features.data =
        ts_arena_alloc_host(arena, (size_t)limits->max_rows * width * ts_dtype_size(limits->dtype));
    dflash->context = ts_arena_view(arena, limits->dtype, limits->max_rows, dflash->config.decoder.hidden);

    size_t block_rows = block_limits->max_rows;
    size_t tree_bytes = sizeof(ts_span) + TS_MAX_TREE_NODES * (2 * sizeof(int32_t) + sizeof(double));
    dflash->block_tokens = ts_arena_alloc_host(arena, block_rows * sizeof(int32_t));
    dflash->logits = ts_arena_view(arena, TS_F32, block_rows, dflash->vocabulary.size);
    dflash->cutoffs = ts_arena_alloc(arena, block_rows * sizeof *dflash->cutoffs);
    dflash->candidate_tokens = ts_arena_alloc(arena, block_rows * TS_MAX_TREE_NODES * sizeof(int32_t));
    dflash->candidate_logprobs = ts_arena_alloc(arena, block_rows * TS_MAX_TREE_NODES * sizeof(float));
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
    int reduced = dflash->config.draft_vocabulary;
    ts_embedding vocabulary = reduced > 0 ? ts_embedding_load_table(&loader, target)
                                          : ts_embedding_load(&loader, target, (ts_range){0, target->vocabulary});
    TS_TRY(ts_loader_finish(&loader));
    loader = loader_of(dflash, setup, setup->drafter);
    dflash->vocabulary = (ts_draft_vocabulary){.size = target->vocabulary, .target_size = target->vocabulary};
    if (reduced > 0) {
        vocabulary.head = ts_load_linear(&loader, "lm_head", reduced, target->decoder.hidden);
        dflash->vocabulary =
            ts_draft_vocabulary_load(&loader, reduced, target->vocabulary, setup->limits.max_sequences);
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
    allocate_buffers(dflash, &block_limits);
    TS_TRY(ts_cache_create(device, dflash->arena, limits, config->decoder.layers,
                           ts_decoder_cache_width(&config->decoder, TS_SINGLE_RANK), &dflash->cache));
    ts_batch_builder_init(&dflash->context_stage, device, dflash->arena, limits, dflash->cache.slots,
                          config->max_context, MIN_CONTEXT_ROWS);
    ts_batch_builder_init(&dflash->block_stage, device, dflash->arena, &block_limits, dflash->cache.slots,
                          config->max_context + config->block, 1);
    dflash->processors = ts_sampling_builder_create(&dflash->block_stage, dflash->arena, dflash->vocabulary.size);
    dflash->plan = ts_memory_plan_of(device, dflash->arena, weight_bytes, &dflash->cache);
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

ts_status ts_dflash_plan(const ts_device_options *device, const ts_dflash_setup *setup, ts_memory_plan *out) {
    ts_dflash_setup smallest = *setup;
    smallest.limits.cache_tokens = TS_PAGE_TOKENS;
    ts_device *counting;
    TS_TRY(ts_device_create_counting(device, &counting));
    ts_dflash *dflash = NULL;
    ts_status status = ts_dflash_create(counting, &smallest, &dflash);
    if (status == TS_OK) {
        *out = dflash->plan;
    }
    ts_dflash_destroy(dflash);
    ts_device_destroy(counting);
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
    size_t rows = dflash->config.block - 1;
    ts_device_copy(dflash->device, out, ts_view_from_row(dflash->logits, item * rows).data,
                   rows * dflash->vocabulary.size * sizeof *out);
    TS_TRY(ts_device_sync(dflash->device));
    return ts_draft_vocabulary_spread_logits(&dflash->vocabulary, out, rows);
}
