/* What the drafter service loads: the target's config, tokenizer and chat template, and the draft model if there is
 * one. */
#ifndef TS_DRAFTER_SVC_REQUEST_MODELS_H
#define TS_DRAFTER_SVC_REQUEST_MODELS_H

#include "common/base/engine_options.h"
#include "common/decoder/projection.h"
#include "drafter_svc/drafters/dflash/dflash.h"
#include "drafter_svc/request/text_model.h"

typedef struct ts_models {
    ts_target_config target;
    char fingerprint[TS_FINGERPRINT_BYTES];
    ts_text_model text;
    const struct ts_drafter_kind *kind; /* NULL with --drafter none */
    /* All zeros without a draft model. */
    ts_dflash_config draft;
    ts_projection_identity projection;
    ts_device *device;
    ts_dflash *dflash;
} ts_models;

/* `out` starts as all zeros, and must be unloaded whether or not this succeeds. */
ts_status ts_models_load(const ts_engine_options *options, const char *name, ts_models *out);
void ts_models_unload(ts_models *models);

#endif
