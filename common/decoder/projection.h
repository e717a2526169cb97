/* A DFlash drafter's `fc`, which turns a token's taps into one row of the hidden size. Either service can apply it. */
#ifndef TS_COMMON_DECODER_PROJECTION_H
#define TS_COMMON_DECODER_PROJECTION_H

#include "common/decoder/config.h"

typedef struct ts_projection_identity {
    int taps; /* how many it takes */
    char fingerprint[TS_FINGERPRINT_BYTES];
} ts_projection_identity;

/* Whether a drafter's config is as the speculators library saves it, and not as z-lab does. */
bool ts_is_speculators_form(ts_json_fields top);

/* The layers that `fc` joins, from the top of a drafter's config, checked against a target of `target_layers`. */
ts_taps ts_projection_read_taps(ts_json_fields top, int target_layers);

/* How many taps the drafter's `fc` takes. The checkpoint may be from ts_checkpoint_open_config. */
ts_status ts_projection_taps(ts_checkpoint *drafter, const ts_target_config *target, int *taps);

/* The fingerprint is the first 16 hexadecimal digits of the SHA-256 of the stored bytes of `fc.weight`; or covers, if
 * `sampled`, a few rows, for ranks that load only a slice to compare. Fails if the drafter has no `fc` for this
 * target's hidden size. */
ts_status ts_projection_identify(ts_checkpoint *drafter, const ts_target_config *target, bool sampled,
                                 ts_projection_identity *out);

#endif
