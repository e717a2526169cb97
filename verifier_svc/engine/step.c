/* One step of the engine: stages the batch, queues or replays its operations, and reads the accepted paths back. */
#include "verifier_svc/engine/internal.h"

#include <string.h>

static ts_paths paths_in(int32_t *block, ts_batch_size size) {
    return (ts_paths){.lengths = block, .steps = (ts_accepted *)(block + size.spans)};
}

static void enqueue_forward(void *context) {
    const ts_engine *engine = context;
    const ts_batch_builder *stage = &engine->stage;
    ts_op_layout(engine->device, &stage->batch);
    ts_target_forward(&engine->target, &(ts_target_pass){.stage = stage,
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
    const ts_batch_builder *stage = &engine->stage;
    ts_paths paths = paths_in(engine->paths, stage->size);

    if (engine->processors.needs == 0) {
        ts_sampler_choose(&engine->output, stage);
    } else {
        ts_sampler_choose_processed(&engine->output, &engine->processors, engine->history);
    }
    ts_op_accept(device, &(ts_accept_params){.paths = paths,
                                             .choices = engine->output.choices,
                                             .batch = stage->batch,
                                             .history = engine->history});
    if (stage->size.rows > 1 && engine->cache.shape.layers > 0) {
        ts_op_compact(device, &(ts_compact_params){.cache = engine->cache.rows,
                                                   .layers = engine->cache.shape.layers,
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
    ts_device_copy(device, engine->host_paths, engine->paths, ts_paths_bytes(stage->size.spans, stage->size.rows));
    if (engine->processors.needs & TS_NEEDS_ALTERNATIVES) {
        ts_device_copy(device, engine->output_alternatives, engine->output.alternatives,
                       ts_alternatives_bytes(stage->size.outputs));
    }
    if (engine->processors.needs & TS_NEEDS_SCORES) {
        ts_device_copy(device, engine->scores, engine->output.scores, ts_alternatives_bytes(stage->size.outputs));
    }
}

static void enqueue_step(void *context) {
    enqueue_forward(context);
    enqueue_choice(context);
}

/* The key is the same on every rank, as NCCL needs them to record together. */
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
    memcpy(&key.taps, &engine->asked_taps, sizeof key.taps);
    ts_device_replay(engine->device, &key, sizeof key, enqueue, engine);
}

/* Steps of trees recur, so they are replayed. A prompt's pieces differ in size, and would each need a recording. */
static void launch(ts_engine *engine, const ts_step_item *items, int count, void (*enqueue)(void *), int needs) {
    for (int i = 0; i < count; i++) {
        if (items[i].parents == NULL) {
            enqueue(engine);
            return;
        }
    }
    replay(engine, enqueue, needs);
}

static ts_status set_taps(ts_engine *engine, const ts_taps *taps) {
    TS_TRY(ts_taps_check(taps, engine->config.decoder.layers));
    if (taps->projected && (taps->count == 0 || taps->count != engine->target.projected_taps)) {
        return TS_FAIL(TS_INVALID, "the verifier can project %d taps, not %d", engine->target.projected_taps,
                       taps->count);
    }
    bool reports = engine->ranks.rank == 0;
    memset(&engine->asked_taps, 0, sizeof engine->asked_taps);
    engine->asked_taps.count = taps->count;
    engine->asked_taps.projected = taps->projected;
    memcpy(engine->asked_taps.layers, taps->layers, taps->count * sizeof *taps->layers);
    engine->taps = reports || taps->projected ? engine->asked_taps : (ts_taps){0};
    engine->tapped.stride = taps->count * engine->config.decoder.hidden;
    engine->features.stride = reports ? ts_feature_width(taps, engine->config.decoder.hidden) : 0;
    return TS_OK;
}

static const ts_choice *alternatives_along(ts_engine *engine, const ts_span *span, const ts_step_result *result) {
    ts_choice *along = engine->path_alternatives + (size_t)span->first_row * TS_MAX_TOP_LOGPROBS;
    for (int step = 0; step < result->length; step++) {
        int output = result->path[step].node - (span->rows - span->outputs);
        if (output >= 0) {
            memcpy(along + (size_t)step * TS_MAX_TOP_LOGPROBS,
                   engine->output_alternatives + (size_t)(span->first_output + output) * TS_MAX_TOP_LOGPROBS,
                   ts_alternatives_bytes(1));
        }
    }
    return along;
}

static void stage_scored(ts_engine *engine, const ts_step_item *items, int count) {
    size_t bytes = engine->stage.size.outputs * sizeof *engine->scored;
    memset(engine->scored, 0, bytes);
    for (int i = 0; i < count; i++) {
        const ts_span *span = &engine->stage.spans[i];
        if (items[i].scored != NULL) {
            memcpy(engine->scored + span->first_output, items[i].scored, span->outputs * sizeof *engine->scored);
        }
    }
    ts_device_copy(engine->device, engine->output.scored, engine->scored, bytes);
}

static ts_token_masks *clear_masks(ts_engine *engine) {
    ts_token_masks *masks = &engine->masks;
    masks->count = 0;
    masks->outputs = engine->stage.size.outputs;
    for (int output = 0; output < masks->outputs; output++) {
        masks->of_output[output] = TS_MASK_NONE;
    }
    return masks;
}

/* Rows that the device accepted beyond this lie past the sequence's end in the cache, where they do no harm. */
static int length_with_masks(const ts_engine *engine, const ts_span *span, const ts_step_result *result) {
    const int32_t *of_node = engine->masks.of_output + span->first_output;
    int length = 1;
    while (length < result->length && of_node[result->path[length].node] != TS_MASK_UNKNOWN) {
        length++;
    }
    return length;
}

/* Only the host knows where masks have cut a path short, so this follows the step. Nothing waits for it until the next
 * one, so it runs while the drafter does. */
static void advance_states(ts_engine *engine, const ts_step_result *results, int count) {
    const ts_batch_builder *stage = &engine->stage;
    int32_t lengths[TS_MAX_TREE_NODES];
    bool goes_beyond_a_root = false;
    for (int i = 0; i < count; i++) {
        lengths[i] = results[i].length;
        goes_beyond_a_root |= stage->spans[i].is_tree && lengths[i] > 1;
    }
    if (goes_beyond_a_root) {
        ts_paths paths = paths_in(engine->paths, stage->size);
        ts_device_copy(engine->device, paths.lengths, lengths, count * sizeof *lengths);
        ts_decoder_replay(engine->target.decoder, &stage->batch, stage->span_states, &engine->cache, paths);
    }
}

static ts_status check_states(const ts_engine *engine, const ts_step_item *items, int count) {
    for (int i = 0; engine->cache.shape.is_recurrent && i < count; i++) {
        if (items[i].sequence->states.own == 0) {
            return TS_FAIL(TS_INVALID, "a sequence has no recurrent state of its own");
        }
    }
    return TS_OK;
}

ts_status ts_engine_begin_step(ts_engine *engine, const ts_taps *taps, const ts_step_item *items, int count,
                               ts_token_masks **masks) {
    TS_TRY(set_taps(engine, taps));
    TS_TRY(check_states(engine, items, count));
    TS_TRY(ts_batch_build(&engine->stage, items, count));
    int most_rows = ts_engine_step_rows(&engine->stage.limits, taps->count);
    if (engine->stage.size.rows > most_rows) {
        return TS_FAIL(TS_INVALID, "a step with %d taps takes at most %d rows", taps->count, most_rows);
    }
    TS_TRY(ts_sampling_build(&engine->processors, items, count));
    int needs = engine->processors.needs;
    if (needs & TS_NEEDS_SCORES) {
        stage_scored(engine, items, count);
    }
    /* The mix of processors changes as requests come and go. In two graphs, a new mix records only the short one. */
    launch(engine, items, count, needs == 0 ? enqueue_step : enqueue_forward, 0);
    *masks = needs & TS_NEEDS_MASKS ? clear_masks(engine) : NULL;
    return TS_OK;
}

ts_status ts_engine_end_step(ts_engine *engine, const ts_step_item *items, int count, ts_step_result *results) {
    int needs = engine->processors.needs;
    if (needs & TS_NEEDS_MASKS) {
        ts_sampler_set_masks(&engine->output, &engine->masks);
    }
    if (needs != 0) {
        launch(engine, items, count, enqueue_choice, needs);
    }
    if (ts_device_sync(engine->device) != TS_OK) {
        return TS_INTERNAL;
    }
    ts_paths paths = paths_in(engine->host_paths, engine->stage.size);
    for (int i = 0; i < count; i++) {
        const ts_span *span = &engine->stage.spans[i];
        int first_row = span->first_row;
        results[i] = (ts_step_result){
            .length = paths.lengths[i],
            .path = paths.steps + first_row,
            .features = engine->features.stride > 0 ? ts_view_from_row(engine->features, first_row).data : NULL};
        if (items[i].is_masked && span->is_tree) {
            results[i].length = length_with_masks(engine, span, &results[i]);
        }
        if (items[i].scored != NULL) {
            results[i].scores = engine->scores + (size_t)span->first_output * TS_MAX_TOP_LOGPROBS;
        }
        if (items[i].sampling.top_logprobs > 0) {
            results[i].alternatives = alternatives_along(engine, span, &results[i]);
        }
        items[i].sequence->length += results[i].length;
    }
    if (engine->cache.shape.is_recurrent) {
        advance_states(engine, results, count);
    }
    return TS_OK;
}

ts_status ts_engine_step(ts_engine *engine, const ts_taps *taps, const ts_step_item *items, int count,
                         ts_step_result *results) {
    ts_token_masks *masks;
    TS_TRY(ts_engine_begin_step(engine, taps, items, count, &masks));
    return ts_engine_end_step(engine, items, count, results);
}
