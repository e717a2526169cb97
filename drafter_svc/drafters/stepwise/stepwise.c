/* Loads and frees a stepwise drafter. passes.c runs it. */
#include "drafter_svc/drafters/stepwise/stepwise.h"

#include <stdlib.h>

enum {
    DEFAULT_DEPTH = 8,
    MIN_ROWS = 8, /* most accepted paths then share one graph */
};

static ts_status read_configs(const ts_stepwise_form *form, const ts_drafter_setup *setup, ts_stepwise **out) {
    ts_stepwise *self = *out = calloc(1, form->bytes);
    if (self == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    int depth = setup->shape.depth > 0 ? setup->shape.depth : DEFAULT_DEPTH;
    int width = setup->shape.width > 0 ? setup->shape.width : TS_MAX_FRONTIER;
    self->form = form;
    self->dtype = setup->dtype;
    self->cached = (ts_cached_drafter){
        .base = {.info = {.max_depth = depth, .draft_rows = 1 + (depth - 1) * width}, .device = setup->device},
        .drafts_from_last_row = true,
        .caches_prefixes = setup->caches_prefixes};
    return form->read(self, setup);
}

ts_status ts_stepwise_describe(const ts_stepwise_form *form, const ts_drafter_setup *setup, ts_drafter_info *out) {
    ts_stepwise *self;
    ts_status status = read_configs(form, setup, &self);
    if (status == TS_OK) {
        *out = self->cached.base.info;
    }
    free(self);
    return status;
}

ts_loader ts_stepwise_loader(const ts_stepwise *self, const ts_drafter_setup *setup, ts_checkpoint *checkpoint) {
    ts_loader loader = ts_loader_create(checkpoint, setup->device, self->arena, setup->dtype, setup->reading);
    loader.weight_bits = setup->weight_bits;
    return loader;
}

static ts_status load(ts_stepwise *self, const ts_drafter_setup *setup) {
    ts_device *device = setup->device;
    TS_TRY(ts_arena_create(device, &self->arena));
    TS_TRY(self->form->load(self, setup));
    ts_arena *arena = self->arena;
    size_t weight_bytes = ts_arena_device_bytes(arena);

    ts_model_limits limits = {.dtype = self->dtype,
                              .max_rows = TS_STEPWISE_ROWS,
                              .max_sequences = TS_DRAFT_CALL_SEQUENCES,
                              .cache_tokens = setup->cache_tokens};
    ts_decoder_allocate(self->decoder, arena, &limits);
    TS_TRY(
        ts_cache_create(device, arena, &limits, ts_decoder_cache_shape(&self->config, TS_SINGLE_RANK), &self->cache));
    self->cached.base.pages = self->cached.pool = self->cache.pool;
    int max_context = self->cached.max_context;
    ts_batch_builder_init(&self->context_stage, device, arena, &limits, self->cache.slots, max_context, 1);
    self->context_stage.replays_only_trees = true;
    ts_batch_builder_init(&self->candidates.stage, device, arena, &limits, self->cache.slots, max_context, MIN_ROWS);
    ts_candidates_allocate(&self->candidates, arena, TS_MAX_BEAM_ROWS, TS_MAX_FRONTIER);
    self->beam = ts_beam_create(arena, &self->candidates, setup->shape.width, true);

    int width = self->cached.base.info.taps.count * self->config.hidden;
    self->features = self->host_features = ts_arena_view(arena, self->dtype, TS_STEPWISE_ROWS, width);
    self->host_features.data = ts_arena_alloc_host(arena, ts_dtype_size(self->dtype) * TS_STEPWISE_ROWS * width);
    self->cached.base.memory = ts_memory_plan_of(device, arena, weight_bytes, &limits, &self->cache);
    return ts_device_sync(device);
}

ts_status ts_stepwise_create(const ts_drafter_kind *kind, const ts_stepwise_form *form, const ts_drafter_setup *setup,
                             ts_drafter **out) {
    ts_stepwise *self;
    ts_status status = read_configs(form, setup, &self);
    if (self == NULL) {
        return status;
    }
    self->cached.base.kind = kind;
    status = status == TS_OK ? load(self, setup) : status;
    if (status != TS_OK) {
        ts_stepwise_destroy(&self->cached.base);
        return status;
    }
    *out = &self->cached.base;
    return TS_OK;
}

void ts_stepwise_destroy(ts_drafter *drafter) {
    ts_stepwise *self = (ts_stepwise *)drafter;
    ts_page_pool_destroy(self->cache.pool);
    ts_arena_destroy(self->arena);
    free(self);
}

void ts_stepwise_fill_cache(ts_drafter *drafter) {
    ts_cache_fill_random(drafter->device, &((ts_stepwise *)drafter)->cache, 1);
}
