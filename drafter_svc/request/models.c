#include "drafter_svc/request/models.h"

#include "common/base/log.h"
#include "common/base/progress.h"
#include "drafter_svc/drafters/drafter.h"

static const char *describe_bits(int bits) {
    if (bits == 16) {
        return "as stored";
    }
    return bits == 8 ? "quantised to 8 bits" : "quantised to 4 bits";
}

/* Plans first, so that what cannot fit is refused before any weight is read. */
static ts_status plan_and_load(const ts_engine_options *options, ts_dflash_setup *setup, ts_progress *progress,
                               ts_models *out) {
    const ts_device_info *info = ts_device_describe(out->device);
    ts_device_options device = ts_engine_options_device(options);
    device.kind = info->kind;
    setup->limits = ts_dflash_limits(ts_engine_options_dtype(options, info->natural_dtype));
    setup->weight_bits = ts_engine_options_drafter_bits(options, setup->limits.dtype);
    ts_memory_plan plan;
    TS_TRY(ts_dflash_plan(&device, setup, &plan));
    size_t runtime = ts_runtime_bytes(info->kind, 1);
    size_t available = ts_engine_options_available(options, ts_device_free_bytes(out->device), runtime);
    TS_TRY(ts_memory_choose_cache(&plan, available, options->cache_tokens, &setup->limits.cache_tokens));
    *progress = ts_progress_start();
    TS_TRY(ts_dflash_create(out->device, setup, &out->dflash));
    ts_log_info("%s on %s in %s, with weights %s and a cache of %d tokens", options->drafter, info->name,
                ts_dtype_name(setup->limits.dtype), describe_bits(setup->weight_bits), setup->limits.cache_tokens);
    return ts_projection_identify(setup->drafter, &out->target, false, &out->projection);
}

static ts_status load_drafter(const ts_engine_options *options, ts_checkpoint *target, ts_checkpoint *drafter,
                              ts_models *out) {
    int named_tokens = out->text.tokenizer != NULL ? ts_tokenizer_size(out->text.tokenizer) : 0;
    TS_TRY(ts_dflash_config_read(drafter, &out->target, named_tokens, &out->draft));
    out->kind = &TS_DFLASH_DRAFTER;
    ts_device_options device = ts_engine_options_device(options);
    TS_TRY(ts_device_create(&device, &out->device));
    ts_dflash_setup setup = {
        .drafter = drafter, .config = &out->draft, .target = target, .target_config = &out->target};
    ts_progress progress = {0};
    TS_TRY(ts_read_ahead_create(ts_progress_update, &progress, &setup.reading));
    ts_status status = plan_and_load(options, &setup, &progress, out);
    ts_read_ahead_destroy(setup.reading);
    return status;
}

static ts_status load_from(const ts_engine_options *options, const char *name, ts_checkpoint *target, ts_models *out) {
    TS_TRY(ts_target_config_read(target, &out->target));
    TS_TRY(ts_target_fingerprint(target, &out->target, out->fingerprint));
    TS_TRY(ts_text_model_open(options->model, name, &out->target, &out->text));
    if (options->drafter == NULL) {
        out->kind = options->looks_up ? &TS_LOOKUP_DRAFTER : NULL;
        return TS_OK;
    }
    ts_checkpoint *drafter;
    TS_TRY(ts_checkpoint_open(options->drafter, &drafter));
    ts_status status = load_drafter(options, target, drafter, out);
    ts_checkpoint_close(drafter);
    return status;
}

ts_status ts_models_load(const ts_engine_options *options, const char *name, ts_models *out) {
    ts_checkpoint *target;
    TS_TRY(ts_checkpoint_open(options->model, &target));
    ts_status status = load_from(options, name, target, out);
    ts_checkpoint_close(target);
    return status;
}

void ts_models_unload(ts_models *models) {
    ts_dflash_destroy(models->dflash);
    ts_device_destroy(models->device);
    ts_text_model_close(&models->text);
}
