/* Linked into a service, this adds the option --weights. With `random`, the service reads only the models' configs, and
 * makes their weights on the device. */
#include "common/base/options.h"
#include "common/decoder/projection.h"

#include <stdio.h>

/* Opens the function that the linker's --wrap=name puts in the place of `name`, which stays callable as __real_name. */
#define WRAP(type, name, ...)                                                                                          \
    type __real_##name(__VA_ARGS__);                                                                                   \
    type __wrap_##name(__VA_ARGS__);                                                                                   \
    type __wrap_##name(__VA_ARGS__)

enum {
    STORED,
    RANDOM,
};

static const char *const SOURCES[] = {[STORED] = "stored", [RANDOM] = "random", NULL};
static const char FINGERPRINT[TS_FINGERPRINT_BYTES] = "0000000000000000";

static int source = STORED;

WRAP(bool, ts_options_read, ts_options *options, int argc, char *const *argv, int *exit_code) {
    ts_options_add(options, (ts_option){"weights", NULL, "random needs only config.json", TS_OPTION_CHOICE,
                                        .to.integer = &source, .choices = SOURCES});
    return __real_ts_options_read(options, argc, argv, exit_code);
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
