/* A drafter's `fc`, which turns a token's taps into one row of the hidden size. Either service can apply it. */
#ifndef TS_COMMON_DECODER_PROJECTION_H
#define TS_COMMON_DECODER_PROJECTION_H

#include "common/decoder/config.h"
#include "common/weights/loader.h"

typedef struct ts_projection_identity {
    int taps; /* how many it takes */
    char fingerprint[TS_FINGERPRINT_BYTES];
} ts_projection_identity;

/* The norms that an EAGLE-3 drafter may have before its `fc`: one over all the taps, and then one for each. */
typedef struct ts_tap_norms {
    const float *joint, *each[TS_MAX_TAPS]; /* or NULL */
    int taps, hidden;
    float epsilon;
} ts_tap_norms;

/* The loader's checkpoint is the drafter's, and its scope is empty. */
ts_tap_norms ts_tap_norms_load(ts_loader *loader, int taps, int hidden);

/* Queues them, in place. */
void ts_tap_norms_apply(ts_device *device, const ts_tap_norms *norms, ts_view taps, int rows);

/* How many taps the drafter's `fc` takes, or 0 if its kind has none. The checkpoint may be from
 * ts_checkpoint_open_config. */
ts_status ts_projection_taps(ts_checkpoint *drafter, const ts_target_config *target, int *taps);

/* The fingerprint is the first 16 hexadecimal digits of the SHA-256 of the stored bytes of `fc.weight`, and then of any
 * norms before it; or covers, if `sampled`, a few rows, for ranks that load only a slice to compare. It is empty if the
 * drafter's kind has no `fc`. Fails if it should have one for this target's hidden size, and does not. */
ts_status ts_projection_identify(ts_checkpoint *drafter, const ts_target_config *target, bool sampled,
                                 ts_projection_identity *out);

#endif
