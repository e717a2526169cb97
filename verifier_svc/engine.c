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
    int32_t *history; /* [cache.slots]: the token in each slot, for the penalties; shared pages carry theirs */
    ts_stage stage;
    ts_rule_stage rules;
    ts_output output;
    ts_memory_plan plan;

    ts_taps taps;      /* of the step in hand; all else in it is zero */
    ts_view tapped;    /* every row's taps; the stride is that of the step in hand */
    ts_view projected; /* the same after `fc` */
    ts_view features;  /* in rank 0's host memory: the accepted rows of one of those two */
    /* The paths' lengths, then their steps: one block, so that one copy brings both to the host. */
    int32_t *paths, *host_paths;
    /* In host memory, [max_rows, TS_MAX_TOP_LOGPROBS]: as the outputs have them, and along the accepted paths. */
    ts_choice *output_alternatives, *path_alternatives;

    ts_target_weights weights;
};

static ts_paths paths_in(int32_t *block, ts_batch_size size) {
    return (ts_paths){.lengths = block, .steps = (ts_accepted *)(block + size.spans)};
}

static size_t paths_bytes(int spans, int rows) {
    return spans * sizeof(int32_t) + rows * sizeof(ts_accepted);
}

static size_t alternatives_bytes(int rows) {
    return (size_t)rows * TS_MAX_TOP_LOGPROBS * sizeof(ts_choice);
}

static void enqueue_forward(void *context) {
    const ts_engine *engine = context;
    const ts_stage *stage = &engine->stage;
    ts_op_layout(engine->device, &stage->batch);
    ts_target_forward(engine->target, &(ts_target_pass){.stage = stage,
                                                        .cache = &engine->cache,
                                                        .taps = &engine->taps,
                                                        .tapped = engine->tapped,
                                                        .projected = engine->projected,
                                                        .logits = engine->output.logits});
}

/* All that follows the logits. */
static void enqueue_choice(void *context) {
    const ts_engine *engine = context;
    ts_device *device = engine->device;
    const ts_stage *stage = &engine->stage;
    ts_paths paths = paths_in(engine->paths, stage->size);

    if (engine->rules.needs == 0) {
        ts_output_choose(&engine->output, stage);
    } else {
        ts_output_choose_by_rules(&engine->output, &engine->rules, engine->history);
    }
    ts_op_accept(device, &(ts_accept_params){.paths = paths,
                                             .choices = engine->output.choices,
                                             .batch = stage->batch,
                                             .history = engine->history});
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
    if (engine->rules.needs & TS_NEEDS_ALTERNATIVES) {
        ts_device_copy(device, engine->output_alternatives, engine->output.alternatives,
                       alternatives_bytes(stage->size.outputs));
    }
}

static void enqueue_step(void *context) {
    enqueue_forward(context);
    enqueue_choice(context);
}

static void replay(ts_engine *engine, void (*enqueue)(void *), int needs) {
    struct {
        const ts_engine *engine;
        void (*enqueue)(void *);
        int needs;
        ts_batch_size size;
        ts_taps taps;
    } key;
    _Static_assert(sizeof key <= TS_MAX_GRAPH_KEY_BYTES, "a graph's key is limited");
    memset(&key, 0, sizeof key);
    key.engine = engine;
    key.enqueue = enqueue;
    key.needs = needs;
    key.size = engine->stage.size;
    memcpy(&key.taps, &engine->taps, sizeof key.taps);
    ts_device_replay(engine->device, &key, sizeof key, enqueue, engine);
}

/* Steps of trees recur, so they are replayed. A prompt's pieces differ in size, and would each need a recording. */
static void launch_step(ts_engine *engine, const ts_step_item *items, int count) {
    for (int i = 0; i < count; i++) {
        if (items[i].parents == NULL) {
            enqueue_step(engine);
            return;
        }
    }
    if (engine->rules.needs == 0) {
        replay(engine, enqueue_step, 0);
        return;
    }
    /* The mix of rules changes as requests come and go. In two graphs, a new mix records only the short one. */
    replay(engine, enqueue_forward, 0);
    replay(engine, enqueue_choice, engine->rules.needs);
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

static const ts_choice *alternatives_along(ts_engine *engine, const ts_span *span, const ts_step_result *result) {
    ts_choice *along = engine->path_alternatives + (size_t)span->first_row * TS_MAX_TOP_LOGPROBS;
    for (int step = 0; step < result->length; step++) {
        int output = result->path[step].node - (span->rows - span->outputs);
        if (output >= 0) {
            memcpy(along + (size_t)step * TS_MAX_TOP_LOGPROBS,
                   engine->output_alternatives + (size_t)(span->first_output + output) * TS_MAX_TOP_LOGPROBS,
                   alternatives_bytes(1));
        }
    }
    return along;
}

ts_status ts_engine_step(ts_engine *engine, const ts_taps *taps, const ts_step_item *items, int count,
                         ts_step_result *results) {
    TS_TRY(set_taps(engine, taps));
    TS_TRY(ts_stage_batch(&engine->stage, items, count));
    TS_TRY(ts_stage_rules(&engine->rules, items, count));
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
        if (items[i].rules != NULL && items[i].rules->top_logprobs > 0) {
            results[i].alternatives = alternatives_along(engine, &engine->stage.spans[i], &results[i]);
        }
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
    ts_target_config whole;
    TS_TRY(ts_target_config_read(setup->target, &whole));
    engine->config = whole;
    if (setup->layers > 0) {
        engine->config.layers = ts_min(setup->layers, whole.layers);
        for (int layer = engine->config.layers; layer < whole.layers; layer++) {
            engine->config.dense_layers -= !whole.has_experts[layer];
        }
    }
    ts_loader loader =
        ts_loader_create(setup->target, engine->device, engine->arena, setup->limits.dtype, setup->reading);
    TS_TRY(ts_target_weights_load(&loader, &engine->config, setup->ranks, &engine->weights));
    if (setup->drafter == NULL) {
        return TS_OK;
    }
    loader = ts_loader_create(setup->drafter, engine->device, engine->arena, setup->limits.dtype, setup->reading);
    return ts_target_projection_load(&loader, &whole, setup->ranks, &engine->weights);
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
    engine->output_alternatives = ts_arena_alloc_host(arena, alternatives_bytes(limits->max_rows));
    engine->path_alternatives = ts_arena_alloc_host(arena, alternatives_bytes(limits->max_rows));
    engine->output = ts_output_create(engine->device, arena, config, limits->max_rows, engine->ranks);
}

static ts_status load(ts_engine *engine, const ts_engine_setup *setup) {
    const ts_target_config *config = &engine->config;
    const ts_model_limits *limits = &setup->limits;
    ts_device *device = engine->device;
    TS_TRY(ts_arena_create(device, &engine->arena));
    TS_TRY(load_weights(engine, setup));
    size_t weight_bytes = ts_arena_device_bytes(engine->arena);

    TS_TRY(ts_target_create(device, engine->arena, config, &engine->weights, limits, setup->ranks, &engine->target));
    allocate_results(engine, limits);
    TS_TRY(
        ts_cache_create(device, engine->arena, limits, config->layers, ts_engine_cache_width(engine), &engine->cache));
    ts_stage_init(&engine->stage, device, engine->arena, limits, engine->cache.slots, config->max_context, 1);
    engine->rules = ts_rule_stage_create(&engine->stage, engine->arena, config->vocabulary);
    size_t history_bytes = engine->cache.slots * sizeof *engine->history;
    engine->history = ts_arena_alloc(engine->arena, history_bytes);
    engine->plan = ts_memory_plan_of(device, engine->arena, weight_bytes, &engine->cache);
    engine->plan.scratch_bytes -= history_bytes; /* it grows with the cache */
    engine->plan.token_bytes += sizeof *engine->history;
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

int ts_engine_cache_width(const ts_engine *engine) {
    return ts_target_cache_width(&engine->config, &engine->weights);
}

ts_page_pool *ts_engine_pages(ts_engine *engine) {
    return engine->cache.pool;
}

size_t ts_engine_device_bytes(const ts_engine *engine) {
    return ts_arena_device_bytes(engine->arena) + ts_arena_rounding_bytes(engine->arena);
}

void ts_engine_fill_cache(ts_engine *engine, uint64_t seed) {
    ts_cache_fill_random(engine->device, &engine->cache, seed);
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
