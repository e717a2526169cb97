/* Plans, loads and frees an engine, and reads what it holds. */
#include "verifier_svc/engine/internal.h"

#include "kernels/base/arithmetic.h"
#include "kernels/math/visibility.h"
#include "kernels/profile/random.h"

#include <math.h>
#include <stdlib.h>

enum {
    /* Each tap of a row counts as one. Room for all 16 taps of a large step would take 1.9 GB at Kimi's width. */
    MOST_TAPPED_ROWS = 3 * TS_LARGE_STEP_ROWS
};

ts_model_limits ts_engine_limits(ts_dtype dtype, int max_sequences) {
    return (ts_model_limits){.dtype = dtype,
                             .max_rows = TS_MAX_TREE_NODES,
                             .max_sequences = ts_min(max_sequences, TS_MAX_TREE_NODES),
                             .max_outputs = TS_MAX_TREE_NODES};
}

ts_model_limits ts_engine_limits_for(const ts_engine_options *settings, ts_dtype dtype, int max_sequences) {
    ts_model_limits limits = ts_engine_limits(dtype, max_sequences);
    limits.cache_tokens = settings->cache_tokens;
    limits.fp8_cache = settings->cache_dtype == TS_CACHE_FP8;
    limits.states = settings->cache_states;
    return limits;
}

int ts_engine_step_rows(const ts_model_limits *limits, int taps) {
    return ts_min(limits->max_rows, MOST_TAPPED_ROWS / ts_max(taps, 1) / TS_MAX_TREE_NODES * TS_MAX_TREE_NODES);
}

static ts_status load_weights(ts_engine *engine, const ts_engine_setup *setup) {
    ts_target_config whole;
    TS_TRY(ts_target_config_read(setup->target, &whole));
    engine->config = whole;
    if (setup->layers > 0) {
        engine->config.decoder.layers = ts_min(setup->layers, whole.decoder.layers);
    }
    ts_loader loader =
        ts_loader_create(setup->target, engine->device, engine->arena, setup->limits.dtype, setup->reading);
    loader.digest = setup->digest;
    TS_TRY(ts_target_load(&loader, &engine->config, setup->ranks, &engine->target));
    if (setup->drafter == NULL) {
        return TS_OK;
    }
    loader = ts_loader_create(setup->drafter, engine->device, engine->arena, setup->limits.dtype, setup->reading);
    return ts_target_load_projection(&loader, &whole, setup->ranks, &engine->target);
}

static void allocate_results(ts_engine *engine, ts_arena *arena, const ts_model_limits *limits) {
    int hidden = engine->config.decoder.hidden;
    bool reports = engine->ranks.rank == 0;
    int most_taps = reports ? ts_min(engine->config.decoder.layers, TS_MAX_TAPS) : engine->target.projected_taps;
    size_t tapped_rows = ts_min(limits->max_rows * most_taps, MOST_TAPPED_ROWS);
    engine->tapped = engine->features = ts_arena_view(arena, limits->dtype, tapped_rows, hidden);
    engine->projected =
        ts_arena_view(arena, limits->dtype, engine->target.projected_taps > 0 ? limits->max_rows : 0, hidden);
    engine->features.data =
        ts_arena_alloc_host(arena, reports ? tapped_rows * hidden * ts_dtype_size(limits->dtype) : 0);
    engine->paths = ts_arena_alloc(arena, ts_paths_bytes(limits->max_sequences, limits->max_rows));
    engine->host_paths = ts_arena_alloc_host(arena, ts_paths_bytes(limits->max_sequences, limits->max_rows));
    engine->output_alternatives = ts_arena_alloc_host(arena, ts_alternatives_bytes(ts_max_outputs(limits)));
    engine->path_alternatives = ts_arena_alloc_host(arena, ts_alternatives_bytes(limits->max_rows));
    engine->masks.words = ts_token_mask_words(engine->config.vocabulary);
    engine->masks.of_output = ts_arena_alloc_host(arena, ts_max_outputs(limits) * sizeof(int32_t));
    engine->masks.bits = ts_arena_alloc_host(arena, sizeof(uint32_t) * ts_max_outputs(limits) * engine->masks.words);
    engine->scored = ts_arena_alloc_host(arena, ts_max_outputs(limits) * sizeof(int32_t));
    engine->scores = ts_arena_alloc_host(arena, ts_alternatives_bytes(ts_max_outputs(limits)));
    engine->output = ts_sampler_create(engine->device, arena, &engine->config, ts_max_outputs(limits), engine->ranks);
}

/* All that depends on the size of a step. */
static void allocate_steps(ts_engine *engine, ts_arena *arena, const ts_model_limits *limits) {
    const ts_target_config *config = &engine->config;
    ts_decoder_allocate(engine->target.decoder, arena, limits);
    allocate_results(engine, arena, limits);
    ts_batch_builder_init(&engine->stage, engine->device, arena, limits, engine->cache.slots, config->max_context, 1);
    engine->stage.replays_only_trees = true;
    engine->processors = ts_sampling_builder_create(&engine->stage, arena, config->vocabulary);
}

static ts_status load(ts_engine *engine, const ts_engine_setup *setup) {
    const ts_model_limits *limits = &setup->limits;
    ts_device *device = engine->device;
    TS_TRY(ts_arena_create(device, &engine->arena));
    TS_TRY(load_weights(engine, setup));
    size_t weight_bytes = ts_arena_device_bytes(engine->arena);

    TS_TRY(ts_cache_create(device, engine->arena, limits,
                           ts_decoder_cache_shape(&engine->config.decoder, engine->ranks), &engine->cache));
    allocate_steps(engine, engine->arena, limits);
    size_t history_bytes = engine->cache.slots * sizeof *engine->history;
    engine->history = ts_arena_alloc(engine->arena, history_bytes);
    engine->plan = ts_memory_plan_of(device, engine->arena, weight_bytes, limits, &engine->cache);
    engine->plan.scratch_bytes -= history_bytes; /* it grows with the cache */
    engine->plan.token_bytes += sizeof *engine->history;
    return ts_device_sync(device);
}

/* For an engine on a counting device, which is good for nothing else afterwards. */
static ts_status count_step_bytes(ts_engine *engine, ts_model_limits limits, int max_rows, size_t *bytes) {
    ts_arena *arena;
    TS_TRY(ts_arena_create(engine->device, &arena));
    limits.max_rows = max_rows;
    allocate_steps(engine, arena, &limits);
    *bytes = ts_arena_device_bytes(arena) + ts_arena_rounding_bytes(arena);
    ts_arena_destroy(arena);
    return TS_OK;
}

static ts_status plan_large_steps(ts_engine *engine, const ts_model_limits *limits, ts_memory_plan *plan) {
    size_t planned;
    TS_TRY(count_step_bytes(engine, *limits, limits->max_rows, &planned));
    for (int size = 0; size < TS_LARGE_STEP_SIZES; size++) {
        int rows = TS_LARGE_STEP_ROWS >> size;
        size_t bytes;
        TS_TRY(count_step_bytes(engine, *limits, rows, &bytes));
        plan->large_steps[size] = (ts_large_step){rows, bytes - planned};
    }
    return TS_OK;
}

ts_status ts_engine_create(ts_device *device, const ts_engine_setup *setup, ts_engine **out) {
    ts_engine *engine = calloc(1, sizeof *engine);
    if (engine == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    engine->device = device;
    engine->ranks = setup->ranks;
    ts_status status = load(engine, setup);
    if (status != TS_OK) {
        ts_engine_destroy(engine);
        engine = NULL;
    }
    *out = engine;
    return status;
}

ts_status ts_engine_plan(const ts_device_options *device, const ts_engine_setup *setup, ts_memory_plan *out) {
    ts_engine_setup smallest = *setup;
    smallest.limits.cache_tokens = TS_PAGE_TOKENS;
    ts_device *counting;
    TS_TRY(ts_device_create_counting(device, &counting));
    ts_engine *engine = NULL;
    ts_status status = ts_engine_create(counting, &smallest, &engine);
    if (status == TS_OK) {
        *out = engine->plan;
        status = device->kind == TS_DEVICE_CUDA ? plan_large_steps(engine, &smallest.limits, out) : TS_OK;
    }
    ts_engine_destroy(engine);
    ts_device_destroy(counting);
    return status;
}

void ts_engine_destroy(ts_engine *engine) {
    if (engine != NULL) {
        ts_page_pool_destroy(engine->cache.pool);
        ts_arena_destroy(engine->arena);
        free(engine);
    }
}

ts_view ts_engine_embedding(const ts_engine *engine) {
    return engine->target.vocabulary.embedding;
}

const ts_target_config *ts_engine_config(const ts_engine *engine) {
    return &engine->config;
}

size_t ts_engine_token_bytes(const ts_engine *engine) {
    return engine->cache.shape.layers * ts_view_row_bytes(engine->cache.rows);
}

ts_page_pool *ts_engine_pages(ts_engine *engine) {
    return engine->cache.pool;
}

size_t ts_engine_device_bytes(const ts_engine *engine) {
    return ts_arena_device_bytes(engine->arena) + ts_arena_rounding_bytes(engine->arena);
}

void ts_engine_watch(ts_engine *engine, void (*watcher)(void *context), void *context) {
    ts_device_watch(engine->device, watcher, context);
}

void ts_engine_fill_cache(ts_engine *engine, uint64_t seed) {
    ts_cache_fill_random(engine->device, &engine->cache, seed);
}

void ts_engine_correlate_tokens(ts_engine *engine, float centre) {
    const ts_embedding *vocabulary = &engine->target.vocabulary;
    ts_random_fill(engine->device, vocabulary->embedding, vocabulary->tokens.count, engine->config.decoder.hidden,
                   centre, sqrtf(3), 0);
}

ts_status ts_engine_read_logits(ts_engine *engine, int item, float *out) {
    const ts_span *span = &engine->stage.spans[item];
    return ts_sampler_read_logits(&engine->output, span->first_output, span->outputs, out);
}

ts_status ts_engine_read_cache(ts_engine *engine, const ts_kv_sequence *sequence, int position, void *out) {
    if (position < 0 || position >= sequence->length) {
        return TS_FAIL(TS_INVALID, "a sequence of %d tokens has no position %d", sequence->length, position);
    }
    const ts_cache *cache = &engine->cache;
    int slot = ts_slot(sequence->pages, &(ts_span){0}, position);
    size_t row_bytes = ts_view_row_bytes(cache->rows);
    for (int layer = 0; layer < cache->shape.layers; layer++) {
        ts_device_copy(engine->device, (char *)out + layer * row_bytes,
                       ts_view_from_row(ts_cache_stored(cache, layer), slot).data, row_bytes);
    }
    return ts_device_sync(engine->device);
}
