#include "verifier_svc/engine.h"

#include "kernels/arithmetic.h"
#include "kernels/visibility.h"
#include "verifier_svc/output.h"
#include "verifier_svc/target.h"

#include <stdlib.h>
#include <string.h>

struct ts_engine {
    ts_device *device;
    ts_arena *arena;
    ts_target_config config;
    ts_ranks ranks;
    ts_target *target;
    ts_cache cache;
    ts_stage stage;
    ts_output output;
    ts_memory_plan plan;

    ts_taps taps;      /* of the step in hand; all else in it is zero */
    ts_view tapped;    /* every row's taps; the stride is that of the step in hand */
    ts_view projected; /* the same after `fc` */
    ts_view features;  /* in rank 0's host memory: the accepted rows of one of those two */
    /* The paths' lengths, then their steps: one block, so that one copy brings both to the host. */
    int32_t *paths, *host_paths;

    ts_target_weights weights;
};

static ts_paths paths_in(int32_t *block, ts_batch_size size) {
    return (ts_paths){.lengths = block, .steps = (ts_accepted *)(block + size.spans)};
}

static size_t paths_bytes(int spans, int rows) {
    return spans * sizeof(int32_t) + rows * sizeof(ts_accepted);
}

static void enqueue_step(void *context) {
    const ts_engine *engine = context;
    ts_device *device = engine->device;
    const ts_stage *stage = &engine->stage;
    ts_paths paths = paths_in(engine->paths, stage->size);

    ts_op_layout(device, &stage->batch);
    ts_target_forward(engine->target, &(ts_target_pass){.stage = stage,
                                                        .cache = &engine->cache,
                                                        .taps = &engine->taps,
                                                        .tapped = engine->tapped,
                                                        .projected = engine->projected,
                                                        .logits = engine->output.logits});
    ts_output_choose(&engine->output, stage);
    ts_op_accept(device, &(ts_accept_params){.paths = paths, .choices = engine->output.choices, .batch = stage->batch});
    if (stage->size.rows > 1) {
        ts_op_compact(device, &(ts_compact_params){.cache = engine->cache.rows,
                                                   .layers = engine->cache.layers,
                                                   .slots = engine->cache.slots,
                                                   .paths = paths,
                                                   .batch = stage->batch});
    }
    if (engine->features.stride > 0) {
        /* Only the device knows how many rows were accepted, so it writes them to the host itself. */
        ts_op_gather_paths(device,
                           &(ts_gather_paths_params){.out = engine->features,
                                                     .in = engine->taps.projected ? engine->projected : engine->tapped,
                                                     .width = engine->features.stride,
                                                     .paths = paths,
                                                     .batch = stage->batch});
    }
    ts_device_copy(device, engine->host_paths, engine->paths, paths_bytes(stage->size.spans, stage->size.rows));
}

/* Steps of trees recur, so they are replayed. A prompt's pieces differ in size, and would each need a recording. */
static void launch_step(ts_engine *engine, const ts_step_item *items, int count) {
    for (int i = 0; i < count; i++) {
        if (items[i].parents == NULL) {
            enqueue_step(engine);
            return;
        }
    }
    struct {
        const ts_engine *engine;
        ts_batch_size size;
        ts_taps taps;
    } key;
    memset(&key, 0, sizeof key);
    key.engine = engine;
    key.size = engine->stage.size;
    memcpy(&key.taps, &engine->taps, sizeof key.taps);
    ts_device_replay(engine->device, &key, sizeof key, enqueue_step, engine);
}

static ts_status set_taps(ts_engine *engine, const ts_taps *taps) {
    TS_TRY(ts_taps_check(taps, engine->config.layers));
    if (taps->projected && (taps->count == 0 || taps->count != engine->weights.projected_taps)) {
        return TS_FAIL(TS_INVALID, "the verifier can project %d taps, not %d", engine->weights.projected_taps,
                       taps->count);
    }
    bool reports = engine->ranks.rank == 0;
    memset(&engine->taps, 0, sizeof engine->taps);
    engine->taps.count = reports || taps->projected ? taps->count : 0;
    engine->taps.projected = taps->projected;
    memcpy(engine->taps.layers, taps->layers, engine->taps.count * sizeof *taps->layers);
    engine->tapped.stride = taps->count * engine->config.hidden;
    engine->features.stride = reports ? ts_feature_width(taps, engine->config.hidden) : 0;
    return TS_OK;
}

ts_status ts_engine_step(ts_engine *engine, const ts_taps *taps, const ts_step_item *items, int count,
                         ts_step_result *results) {
    TS_TRY(set_taps(engine, taps));
    TS_TRY(ts_stage_batch(&engine->stage, items, count));
    launch_step(engine, items, count);
    if (ts_device_sync(engine->device) != TS_OK) {
        return TS_INTERNAL;
    }
    ts_paths paths = paths_in(engine->host_paths, engine->stage.size);
    for (int i = 0; i < count; i++) {
        int first_row = engine->stage.spans[i].first_row;
        results[i] = (ts_step_result){
            .length = paths.lengths[i],
            .path = paths.steps + first_row,
            .features = engine->features.stride > 0 ? ts_view_from_row(engine->features, first_row).data : NULL};
        items[i].sequence->length += paths.lengths[i];
    }
    return TS_OK;
}

ts_status ts_engine_warm_up(ts_engine *engine, const char **kernels) {
    ts_device_info before = *ts_device_describe(engine->device);
    ts_kv_sequence sequence = {0};
    TS_TRY(ts_page_pool_reserve(engine->cache.pool, &sequence, 1));
    ts_step_item root = {.sequence = &sequence, .tokens = &(int32_t){0}, .parents = &(int32_t){-1}, .rows = 1};
    ts_step_result result;
    ts_status status = ts_engine_step(engine, &(ts_taps){0}, &root, 1, &result);
    ts_page_pool_release(engine->cache.pool, &sequence);

    const ts_device_info *after = ts_device_describe(engine->device);
    *kernels = after->general_calls == before.general_calls ? "tuned"
               : after->tuned_calls == before.tuned_calls   ? "general"
                                                            : "tuned and general";
    return status;
}

ts_model_limits ts_engine_limits(ts_dtype dtype, int max_sequences) {
    return (ts_model_limits){
        .dtype = dtype, .max_rows = TS_MAX_TREE_NODES, .max_sequences = ts_min(max_sequences, TS_MAX_TREE_NODES)};
}

static ts_status load_weights(ts_engine *engine, const ts_engine_setup *setup) {
    ts_loader loader =
        ts_loader_create(setup->target, engine->device, engine->arena, setup->limits.dtype, setup->reading);
    TS_TRY(ts_target_weights_load(&loader, &engine->config, setup->ranks, &engine->weights));
    if (setup->drafter == NULL) {
        return TS_OK;
    }
    loader = ts_loader_create(setup->drafter, engine->device, engine->arena, setup->limits.dtype, setup->reading);
    return ts_target_projection_load(&loader, &engine->config, setup->ranks, &engine->weights);
}

static void allocate_results(ts_engine *engine, const ts_model_limits *limits) {
    const ts_target_config *config = &engine->config;
    ts_arena *arena = engine->arena;
    size_t rows = limits->max_rows;
    bool reports = engine->ranks.rank == 0;
    int widest = (reports ? ts_min(config->layers, TS_MAX_TAPS) : engine->weights.projected_taps) * config->hidden;
    engine->tapped = engine->features = ts_arena_view(arena, limits->dtype, rows, widest);
    engine->projected =
        ts_arena_view(arena, limits->dtype, engine->weights.projected_taps > 0 ? rows : 0, config->hidden);
    engine->features.data = ts_arena_alloc_host(arena, reports ? rows * widest * ts_dtype_size(limits->dtype) : 0);
    engine->paths = ts_arena_alloc(arena, paths_bytes(limits->max_sequences, limits->max_rows));
    engine->host_paths = ts_arena_alloc_host(arena, paths_bytes(limits->max_sequences, limits->max_rows));
    engine->output = ts_output_create(engine->device, arena, config, limits->max_rows, engine->ranks);
}

static ts_status load(ts_engine *engine, const ts_engine_setup *setup) {
    const ts_target_config *config = &engine->config;
    const ts_model_limits *limits = &setup->limits;
    ts_device *device = engine->device;
    TS_TRY(ts_target_config_read(setup->target, &engine->config));
    TS_TRY(ts_arena_create(device, &engine->arena));
    TS_TRY(load_weights(engine, setup));
    size_t weight_bytes = ts_arena_device_bytes(engine->arena);

    TS_TRY(ts_target_create(device, engine->arena, config, &engine->weights, limits, setup->ranks, &engine->target));
    allocate_results(engine, limits);
    TS_TRY(ts_cache_create(device, engine->arena, limits, config->layers, config->latent_rank + config->rope.width,
                           &engine->cache));
    ts_stage_init(&engine->stage, device, engine->arena, limits, engine->cache.slots, 1);
    engine->plan = ts_memory_plan_of(device, engine->arena, weight_bytes, &engine->cache);
    return ts_device_sync(device);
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
    }
    ts_engine_destroy(engine);
    ts_device_destroy(counting);
    return status;
}

void ts_engine_destroy(ts_engine *engine) {
    if (engine != NULL) {
        ts_page_pool_destroy(engine->cache.pool);
        ts_target_destroy(engine->target);
        ts_arena_destroy(engine->arena);
        free(engine);
    }
}

const ts_target_config *ts_engine_config(const ts_engine *engine) {
    return &engine->config;
}

ts_page_pool *ts_engine_pages(ts_engine *engine) {
    return engine->cache.pool;
}

size_t ts_engine_device_bytes(const ts_engine *engine) {
    return ts_arena_device_bytes(engine->arena) + ts_arena_rounding_bytes(engine->arena);
}

ts_status ts_engine_read_logits(ts_engine *engine, int item, float *out) {
    const ts_span *span = &engine->stage.spans[item];
    return ts_output_read_logits(&engine->output, span->first_output, span->outputs, out);
}

ts_status ts_engine_read_cache(ts_engine *engine, const ts_kv_sequence *sequence, int position, void *out) {
    if (position < 0 || position >= sequence->length) {
        return TS_FAIL(TS_INVALID, "a sequence of %d tokens has no position %d", sequence->length, position);
    }
    const ts_cache *cache = &engine->cache;
    int slot = ts_slot(sequence->pages, &(ts_span){0}, position);
    size_t row_bytes = cache->rows.stride * ts_dtype_size(cache->rows.dtype);
    for (int layer = 0; layer < cache->layers; layer++) {
        ts_device_copy(engine->device, (char *)out + layer * row_bytes,
                       ts_view_from_row(ts_cache_layer(cache, layer), slot).data, row_bytes);
    }
    return ts_device_sync(engine->device);
}
