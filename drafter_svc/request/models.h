/* What the drafter service loads: the target's config, tokenizer and chat template, and the draft model if there is
 * one. */
#ifndef TS_DRAFTER_SVC_REQUEST_MODELS_H
#define TS_DRAFTER_SVC_REQUEST_MODELS_H

#include "common/base/engine_options.h"
#include "common/chat/chat.h"
#include "common/decoder/projection.h"
#include "common/text/tokenizer.h"
#include "drafter_svc/drafters/dflash/dflash.h"

typedef struct ts_models {
    ts_target_config target;
    char fingerprint[TS_FINGERPRINT_BYTES];
    ts_chat *chat;                                      /* NULL if the target has no chat template */
    ts_tokenizer *tokenizer;                            /* NULL if the target has none */
    char tokenizer_refusal[TS_TOKENIZER_REFUSAL_BYTES]; /* why its tokenizer.json is not used; otherwise empty */
    const struct ts_drafter_kind *kind;                 /* NULL with --drafter none */
    /* All zeros without a draft model. */
    ts_dflash_config draft;
    ts_projection_identity projection;
    ts_device *device;
    ts_dflash *dflash;
} ts_models;

/* `out` starts as all zeros, and must be unloaded whether or not this succeeds. */
ts_status ts_models_load(const ts_engine_options *options, ts_models *out);
void ts_models_unload(ts_models *models);

/* Fails with TS_INVALID, and the reason, if there is no tokenizer for a text prompt. */
ts_status ts_models_require_tokenizer(const ts_models *models);

#endif
