/* What the drafter service loads: the target's config, tokenizer and chat template, and the drafter if there is one. */
#ifndef TS_DRAFTER_SVC_REQUEST_MODELS_H
#define TS_DRAFTER_SVC_REQUEST_MODELS_H

#include "common/base/engine_options.h"
#include "common/base/identity.h"
#include "common/decoder/embedding.h"
#include "drafter_svc/drafters/drafter.h"
#include "drafter_svc/request/text_model.h"

typedef struct ts_models {
    const ts_embedding_loan *loan; /* or NULL */
    ts_target_config target;
    char fingerprint[TS_FINGERPRINT_BYTES];
    ts_text_model text;
    char tokenizer_digest[TS_DIGEST_BYTES]; /* empty without a tokenizer */
    ts_drafter *drafter;                    /* NULL with --drafter none */
    ts_drafter_info draft;                  /* the drafter's; all zeros without one */
    ts_projection_identity projection;      /* all zeros unless the drafter has taps */
    ts_device *device;                      /* NULL unless the drafter has a checkpoint */
} ts_models;

/* `out` starts as all zeros but for its loan, and must be unloaded whether or not this succeeds. A dry run reads no
 * weights: it stops once the drafter is known to fit, and leaves nothing to draft with. */
ts_status ts_models_load(const ts_engine_options *options, bool caches_prefixes, bool dry_run, ts_models *out);
void ts_models_unload(ts_models *models);

#endif
