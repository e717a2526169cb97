#include "drafter_svc/models.h"

#include "common/base/log.h"

enum {
    DRAFT_CALL_ROWS = 512
};

static ts_status load_drafter(const ts_engine_options *options, ts_checkpoint *target, ts_checkpoint *drafter,
                              ts_models *out) {
    int named_tokens = out->tokenizer != NULL ? ts_tokenizer_size(out->tokenizer) : 0;
    TS_TRY(ts_dflash_config_read(drafter, &out->target, named_tokens, &out->draft));
    ts_device_options device = ts_engine_options_device(options);
    TS_TRY(ts_device_create(&device, &out->device));
    const ts_device_info *info = ts_device_describe(out->device);
    ts_model_limits limits = {.dtype = ts_engine_options_dtype(options, info->natural_dtype),
                              .max_rows = DRAFT_CALL_ROWS,
                              .max_sequences = TS_DRAFT_CALL_SEQUENCES,
                              .cache_tokens = options->cache_tokens};
    TS_TRY(ts_dflash_create(out->device, drafter, &out->draft, target, &out->target, &limits, &out->dflash));
    ts_log_info("%s on %s in %s, with a cache of %d tokens", options->drafter, info->name, ts_dtype_name(limits.dtype),
                ts_page_pool_total_tokens(ts_dflash_pages(out->dflash)));
    return TS_OK;
}

static ts_status load_from(const ts_engine_options *options, ts_checkpoint *target, ts_models *out) {
    TS_TRY(ts_target_config_read(target, &out->target));
    TS_TRY(ts_target_fingerprint(target, &out->target, out->fingerprint));
    ts_status status = ts_tokenizer_open(options->model, &out->tokenizer);
    if (status != TS_OK && status != TS_NOT_FOUND) {
        return status;
    }
    if (options->drafter == NULL) {
        return TS_OK;
    }
    ts_checkpoint *drafter;
    TS_TRY(ts_checkpoint_open(options->drafter, &drafter));
    status = load_drafter(options, target, drafter, out);
    ts_checkpoint_close(drafter);
    return status;
}

ts_status ts_models_load(const ts_engine_options *options, ts_models *out) {
    ts_checkpoint *target;
    TS_TRY(ts_checkpoint_open(options->model, &target));
    ts_status status = load_from(options, target, out);
    ts_checkpoint_close(target);
    return status;
}

void ts_models_unload(ts_models *models) {
    ts_dflash_destroy(models->dflash);
    ts_device_destroy(models->device);
    ts_tokenizer_close(models->tokenizer);
}
