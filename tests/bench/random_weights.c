/* With --weights random, a service reads only the models' configs, and makes their weights on the device. */
#include "common/decoder/projection.h"
#include "tests/bench/wrap.h"

#include <stdio.h>

enum {
    STORED,
    RANDOM,
};

static const char *const SOURCES[] = {[STORED] = "stored", [RANDOM] = "random", NULL};
static const char FINGERPRINT[TS_FINGERPRINT_BYTES] = "0000000000000000";

static int source = STORED;

void ts_random_weights_options_add(ts_options *options) {
    ts_options_add(options, (ts_option){"weights", NULL, "random needs only config.json", TS_OPTION_CHOICE,
                                        .to.integer = &source, .choices = SOURCES});
}

WRAP(ts_status, ts_checkpoint_open, const char *path, ts_checkpoint **out) {
    return source == RANDOM ? ts_checkpoint_open_config(path, out) : __real_ts_checkpoint_open(path, out);
}

WRAP(ts_status, ts_target_fingerprint, ts_checkpoint *checkpoint, const ts_target_config *config,
     char out[TS_FINGERPRINT_BYTES]) {
    if (source == STORED) {
        return __real_ts_target_fingerprint(checkpoint, config, out);
    }
    snprintf(out, TS_FINGERPRINT_BYTES, "%s", FINGERPRINT);
    return TS_OK;
}

WRAP(ts_status, ts_projection_identify, ts_checkpoint *drafter, const ts_target_config *target, bool sampled,
     ts_projection_identity *out) {
    if (source == STORED) {
        return __real_ts_projection_identify(drafter, target, sampled, out);
    }
    snprintf(out->fingerprint, sizeof out->fingerprint, "%s", FINGERPRINT);
    return ts_projection_taps(drafter, target, &out->taps);
}
