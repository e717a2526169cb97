#include "verifier_svc/engine.h"

#include "kernels/arithmetic.h"
#include "kernels/visibility.h"
#include "verifier_svc/target.h"

#include <stdlib.h>
#include <string.h>

struct ts_engine {
    ts_device *device;
    ts_arena *arena;
    ts_target_config config;
    ts_target *target;
    ts_cache cache;
    ts_stage stage;
    const char *kernels;

    ts_taps taps;       /* of the step in hand; unused entries are zero */
    ts_view tapped;     /* every row's features; the stride is that of the step in hand */
    ts_view features;   /* in host memory: the accepted rows' */
    ts_view logits;     /* [max_rows, vocabulary] */
    ts_choice *choices; /* [max_rows] */
    /* The paths' lengths, then their steps: one block, so that one copy brings both to the host. */
    int32_t *paths, *host_paths;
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
                                                        .logits = engine->logits});
    ts_op_choose(device, &(ts_choose_params){.choices = engine->choices,
                                             .logits = engine->logits.data,
                                             .output_rows = stage->output_rows,
                                             .batch = stage->batch,
                                             .outputs = stage->size.outputs,
                                             .vocabulary = engine->config.vocabulary});
    ts_op_accept(device, &(ts_accept_params){.paths = paths, .choices = engine->choices, .batch = stage->batch});
    if (stage->size.rows > 1) {
        ts_op_compact(device, &(ts_compact_params){.cache = engine->cache.rows,
                                                   .layers = engine->cache.layers,
                                                   .slots = engine->cache.slots,
                                                   .paths = paths,
                                                   .batch = stage->batch});
    }
    if (engine->taps.count > 0) {
        /* Only the device knows how many rows were accepted, so it writes them to the host itself. */
        ts_op_gather_paths(device, &(ts_gather_paths_params){.out = engine->features,
                                                             .in = engine->tapped,
                                                             .width = engine->tapped.stride,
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
    key.taps = engine->taps;
    ts_device_replay(engine->device, &key, sizeof key, enqueue_step, engine);
}

ts_status ts_engine_step(ts_engine *engine, const ts_taps *taps, const ts_step_item *items, int count,
                         ts_step_result *results) {
    TS_TRY(ts_taps_check(taps, engine->config.layers));
    TS_TRY(ts_stage_batch(&engine->stage, items, count));
    engine->taps = (ts_taps){.count = taps->count};
    memcpy(engine->taps.layers, taps->layers, taps->count * sizeof *taps->layers);
    engine->tapped.stride = engine->features.stride = taps->count * engine->config.hidden;

    launch_step(engine, items, count);
    if (ts_device_sync(engine->device) != TS_OK) {
        return TS_INTERNAL;
    }
    ts_paths paths = paths_in(engine->host_paths, engine->stage.size);
    for (int i = 0; i < count; i++) {
        int first_row = engine->stage.spans[i].first_row;
        results[i] =
            (ts_step_result){.length = paths.lengths[i],
                             .path = paths.steps + first_row,
                             .features = taps->count > 0 ? ts_view_from_row(engine->features, first_row).data : NULL};
        items[i].sequence->length += paths.lengths[i];
    }
    return TS_OK;
}

/* Decodes one token, so that a device which cannot run the model fails at start, and sees which kernels served it. */
static ts_status try_one_step(ts_engine *engine) {
    ts_device_info before = *ts_device_describe(engine->device);
    ts_kv_sequence sequence = {0};
    TS_TRY(ts_page_pool_reserve(engine->cache.pool, &sequence, 1));
    ts_step_item root = {.sequence = &sequence, .tokens = &(int32_t){0}, .parents = &(int32_t){-1}, .rows = 1};
    ts_step_result result;
    ts_status status = ts_engine_step(engine, &(ts_taps){0}, &root, 1, &result);
    ts_page_pool_release(engine->cache.pool, &sequence);

    const ts_device_info *after = ts_device_describe(engine->device);
    engine->kernels = after->general_calls == before.general_calls ? "tuned"
                      : after->tuned_calls == before.tuned_calls   ? "general"
                                                                   : "tuned and general";
    return status;
}

static ts_status load(ts_engine *engine, ts_checkpoint *checkpoint, const ts_model_limits *limits, ts_ranks ranks) {
    const ts_target_config *config = &engine->config;
    TS_TRY(ts_target_config_read(checkpoint, &engine->config));
    TS_TRY(ts_arena_create(engine->device, &engine->arena));
    ts_arena *arena = engine->arena;
    TS_TRY(ts_target_create(engine->device, arena, checkpoint, config, limits, ranks, &engine->target));

    size_t rows = limits->max_rows;
    int feature_width = ts_min(config->layers, TS_MAX_TAPS) * config->hidden;
    engine->tapped = engine->features = ts_arena_view(arena, limits->dtype, rows, feature_width);
    engine->features.data = ts_arena_alloc_host(arena, rows * feature_width * ts_dtype_size(limits->dtype));
    engine->logits = ts_arena_view(arena, TS_F32, rows, config->vocabulary);
    engine->choices = ts_arena_alloc(arena, rows * sizeof(ts_choice));
    engine->paths = ts_arena_alloc(arena, paths_bytes(limits->max_sequences, limits->max_rows));
    engine->host_paths = ts_arena_alloc_host(arena, paths_bytes(limits->max_sequences, limits->max_rows));

    TS_TRY(ts_cache_create(engine->device, arena, limits, config->layers, config->latent_rank + config->rope.width,
                           &engine->cache));
    ts_stage_init(&engine->stage, engine->device, arena, limits, engine->cache.slots, 1);
    TS_TRY(ts_device_sync(engine->device));
    return try_one_step(engine);
}

ts_status ts_engine_create(ts_device *device, ts_checkpoint *checkpoint, const ts_model_limits *limits, ts_ranks ranks,
                           ts_engine **out) {
    ts_engine *engine = calloc(1, sizeof *engine);
    if (engine == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    engine->device = device;
    ts_status status = load(engine, checkpoint, limits, ranks);
    if (status != TS_OK) {
        ts_engine_destroy(engine);
        engine = NULL;
    }
    *out = engine;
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

const char *ts_engine_kernels(const ts_engine *engine) {
    return engine->kernels;
}

ts_status ts_engine_read_logits(ts_engine *engine, int item, float *out) {
    return ts_stage_read_logits(&engine->stage, engine->logits, item, out);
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
