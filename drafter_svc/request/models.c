#include "drafter_svc/request/models.h"

#include "common/base/log.h"
#include "common/base/progress.h"
#include "drafter_svc/drafters/registry.h"
#include "kernels/base/arithmetic.h"

#include <string.h>

static const char *describe_bits(int bits) {
    if (bits == 16) {
        return "as stored";
    }
    return bits == 8 ? "quantised to 8 bits" : "quantised to 4 bits";
}

/* What cannot fit is refused before any weight is read. */
static ts_status plan(const ts_engine_options *options, ts_drafter_setup *setup) {
    const ts_device_info *info = ts_device_describe(setup->device);
    ts_device_options device = ts_engine_options_device(options);
    device.kind = info->kind;
    setup->dtype = ts_engine_options_dtype(options, info->natural_dtype);
    setup->weight_bits = ts_engine_options_drafter_bits(options, setup->dtype);
    ts_memory_plan memory;
    TS_TRY(ts_drafter_plan(&device, setup, &memory));
    size_t runtime = ts_runtime_bytes(info->kind, 1);
    size_t available = ts_engine_options_available(options, ts_device_free_bytes(setup->device), runtime);
    return ts_memory_choose_cache(&memory, available, options->cache_tokens, &setup->cache_tokens);
}

static ts_status plan_and_load(const ts_engine_options *options, const ts_drafter_kind *kind, ts_drafter_setup *setup,
                               ts_progress *progress, ts_drafter **out) {
    TS_TRY(plan(options, setup));
    *progress = ts_progress_start();
    TS_TRY(kind->create(setup, out));
    ts_log_info("%s on %s in %s, with weights %s and a cache of %d tokens",
                setup->word != NULL ? setup->word : options->drafter, ts_device_describe(setup->device)->name,
                ts_dtype_name(setup->dtype), describe_bits(setup->weight_bits), setup->cache_tokens);
    return TS_OK;
}

/* A model that reads the text for itself must read it alike. Those of one family differ in a few added tokens. */
static ts_status match_tokenizer(const char *drafter, const ts_tokenizer *targets) {
    enum {
        TOLERATED_ONE_IN = 64
    };
    ts_tokenizer *own;
    TS_TRY(ts_tokenizer_open_optional(drafter, &own, (char[TS_TOKENIZER_REFUSAL_BYTES]){0}));
    int size = own != NULL ? ts_min(ts_tokenizer_size(own), ts_tokenizer_size(targets)) : 0;
    int differing = 0;
    for (int32_t id = 0; id < size; id++) {
        size_t bytes[2];
        const char *ours = ts_tokenizer_spelling(own, id, &bytes[0]);
        const char *theirs = ts_tokenizer_spelling(targets, id, &bytes[1]);
        differing += bytes[0] != bytes[1] || (bytes[0] > 0 && memcmp(ours, theirs, bytes[0]) != 0);
    }
    ts_tokenizer_close(own);
    return differing * TOLERATED_ONE_IN <= size
               ? TS_OK
               : TS_FAIL(TS_MISMATCH, "%s: its tokenizer is not the target's: %d of %d ids spell something else",
                         drafter, differing, size);
}

static const ts_view *lent_embedding(const ts_embedding_loan *loan, const ts_device *device) {
    const ts_device_info *own = ts_device_describe(device);
    return loan != NULL && loan->device->kind == own->kind && strcmp(loan->device->uuid, own->uuid) == 0 ? &loan->table
                                                                                                         : NULL;
}

static ts_status load_weights(const ts_engine_options *options, bool dry_run, ts_drafter_setup *setup, ts_models *out) {
    const ts_drafter_kind *kind = ts_drafter_for(setup);
    setup->named_tokens = out->text.tokenizer != NULL ? ts_tokenizer_size(out->text.tokenizer) : 0;
    TS_TRY(kind->describe(setup, &out->draft));
    if (out->draft.taps.count == 0 && out->text.tokenizer != NULL) {
        TS_TRY(match_tokenizer(options->drafter, out->text.tokenizer));
    }
    ts_device_options device = ts_engine_options_device(options);
    TS_TRY(ts_device_create(&device, &out->device));
    setup->device = out->device;
    setup->lent_embedding = lent_embedding(out->loan, out->device);
    if (dry_run) {
        TS_TRY(plan(options, setup));
        ts_log_info("the drafter fits on %s, with a cache of %d tokens", ts_device_describe(out->device)->name,
                    setup->cache_tokens);
        return TS_OK;
    }
    ts_progress progress = {0};
    TS_TRY(ts_read_ahead_create(ts_progress_update, &progress, &setup->reading));
    ts_status status = plan_and_load(options, kind, setup, &progress, &out->drafter);
    ts_read_ahead_destroy(setup->reading);
    TS_TRY(status);
    return setup->drafter != NULL ? ts_projection_identify(setup->drafter, &out->target, false, &out->projection)
                                  : TS_OK;
}

static ts_status load_from(const ts_engine_options *options, bool dry_run, ts_drafter_setup *setup, ts_models *out) {
    TS_TRY(ts_target_config_read(setup->target, &out->target));
    if (!dry_run) {
        TS_TRY(ts_target_fingerprint(setup->target, &out->target, out->fingerprint));
    }
    TS_TRY(ts_text_model_open(options->model, &out->target, &out->text));
    if (out->text.tokenizer != NULL) {
        ts_digest_print(ts_tokenizer_digest(out->text.tokenizer), out->tokenizer_digest);
    }
    if (ts_engine_options_draft_weights(options) == NULL) {
        const ts_drafter_kind *kind = setup->word != NULL ? ts_drafter_for(setup) : NULL;
        TS_TRY(kind != NULL ? kind->describe(setup, &out->draft) : TS_OK);
        return kind != NULL ? kind->create(setup, &out->drafter) : TS_OK;
    }
    TS_TRY(options->drafter != NULL ? ts_checkpoint_open_as(options->drafter, dry_run, &setup->drafter) : TS_OK);
    ts_status status = load_weights(options, dry_run, setup, out);
    ts_checkpoint_close(setup->drafter);
    return status;
}

ts_status ts_models_load(const ts_engine_options *options, bool caches_prefixes, bool dry_run, ts_models *out) {
    ts_drafter_setup setup = {.word = options->drafter_word,
                              .target_config = &out->target,
                              .caches_prefixes = caches_prefixes,
                              .shape = options->draft_shape};
    TS_TRY(ts_checkpoint_open_as(options->model, dry_run, &setup.target));
    ts_status status = load_from(options, dry_run, &setup, out);
    ts_checkpoint_close(setup.target);
    return status;
}

void ts_models_unload(ts_models *models) {
    if (models->drafter != NULL) {
        models->drafter->kind->destroy(models->drafter);
    }
    ts_device_destroy(models->device);
    ts_text_model_close(&models->text);
}
