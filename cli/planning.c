#include "cli/planning.h"

#include "drafter_svc/drafters/registry.h"
#include "kernels/base/arithmetic.h"
#include "verifier_svc/engine/engine.h"

ts_status ts_planner_open(ts_planner *planner, const ts_engine_options *settings, ts_device_kind kind,
                          bool config_only) {
    *planner = (ts_planner){.settings = settings, .device = ts_engine_options_device(settings)};
    planner->device.kind = kind;
    ts_device *counting;
    TS_TRY(ts_device_create_counting(&planner->device, &counting));
    planner->dtype = ts_engine_options_dtype(settings, ts_device_describe(counting)->natural_dtype);
    ts_device_destroy(counting);

    TS_TRY(ts_checkpoint_open_as(settings->model, config_only, &planner->target));
    TS_TRY(ts_target_config_read(planner->target, &planner->config));
    return settings->drafter != NULL ? ts_checkpoint_open_as(settings->drafter, config_only, &planner->drafter) : TS_OK;
}

void ts_planner_close(ts_planner *planner) {
    ts_checkpoint_close(planner->drafter);
    ts_checkpoint_close(planner->target);
}

ts_status ts_plan_verifier(const ts_planner *planner, int ranks, int max_sequences, ts_service_plan *out) {
    *out = (ts_service_plan){.count = ranks};
    for (int rank = 0; rank < ranks; rank++) {
        ts_engine_setup setup = {.target = planner->target,
                                 .drafter = planner->drafter,
                                 .limits = ts_engine_limits_for(planner->settings, planner->dtype, max_sequences),
                                 .ranks = {.rank = rank, .count = ranks}};
        TS_TRY(ts_engine_plan(&planner->device, &setup, &out->devices[rank].model));
    }
    return TS_OK;
}

ts_drafter_setup ts_planner_drafter_setup(const ts_planner *planner) {
    return (ts_drafter_setup){.word = planner->settings->drafter_word,
                              .target_config = &planner->config,
                              .target = planner->target,
                              .drafter = planner->drafter,
                              .dtype = planner->dtype,
                              .shape = planner->settings->draft_shape,
                              .weight_bits = ts_engine_options_drafter_bits(planner->settings, planner->dtype)};
}

ts_status ts_plan_drafter(const ts_planner *planner, int named_tokens, ts_service_plan *out) {
    *out = (ts_service_plan){.count = 1};
    ts_drafter_setup setup = ts_planner_drafter_setup(planner);
    setup.named_tokens = named_tokens;
    setup.lent_embedding = planner->lends_embedding ? &(ts_view){0} : NULL;
    return ts_drafter_plan(&planner->device, &setup, &out->devices[0].model);
}

void ts_plan_fit(const ts_planner *planner, size_t device_bytes, ts_service_plan *plan) {
    size_t runtime = ts_runtime_bytes(planner->device.kind, plan->count);
    size_t available = device_bytes > runtime ? device_bytes - runtime : 0;
    int wanted = planner->settings->cache_tokens;
    int step_rows = TS_LARGE_STEP_ROWS;
    for (int i = 0; i < plan->count; i++) {
        step_rows = ts_min(step_rows, ts_memory_large_step_rows(&plan->devices[i].model, available, wanted));
    }
    for (int i = 0; i < plan->count; i++) {
        ts_memory_add_large_steps(&plan->devices[i].model, step_rows);
    }
    plan->kv_tokens = plan->cache_tokens = TS_MAX_CACHE_TOKENS;
    for (int i = 0; i < plan->count; i++) {
        const ts_memory_plan *model = &plan->devices[i].model;
        int chosen = 0;
        bool fits = ts_memory_choose_cache(model, available, wanted, &chosen) == TS_OK;
        plan->cache_tokens = fits ? ts_min(plan->cache_tokens, chosen) : 0;
        plan->kv_tokens = ts_min(plan->kv_tokens, ts_memory_tokens_that_fit(model, available));
    }
    /* A plan that does not fit shows the cache that it failed to place. */
    int shown = plan->cache_tokens > 0 ? plan->cache_tokens : ts_round_up(ts_max(wanted, 1), TS_PAGE_TOKENS);
    for (ts_device_plan *device = plan->devices; device < plan->devices + plan->count; device++) {
        size_t allocated = ts_memory_total_bytes(&device->model, shown);
        device->runtime_bytes = runtime;
        device->cache_bytes = allocated - device->model.weight_bytes - device->model.scratch_bytes;
        device->total_bytes = allocated + runtime;
        if (device->total_bytes > device_bytes + plan->missing_bytes) {
            plan->missing_bytes = device->total_bytes - device_bytes;
        }
    }
}
