#include "verifier_svc/ranks/compatibility.h"

#include "common/base/identity.h"

#include <stdio.h>
#include <string.h>

enum {
    TARGET,
    CONFIG,
    PROJECTION,
    KERNELS, /* before the device, whose name shows them too */
    LIMITS,
    DEVICE,
    DTYPE,
    STEP,
    CACHE,
    CACHE_DTYPE,
    STATES,
    SUMS,
};

static const char *const NAMES[TS_PROFILE_VALUES] = {
    [TARGET] = "a target with fingerprint",
    [CONFIG] = "a config with digest",
    [PROJECTION] = "--drafter",
    [DEVICE] = "the device",
    [KERNELS] = "--portable-kernels",
    [LIMITS] = "--sm120-limits",
    [DTYPE] = "--dtype",
    [STEP] = "--max-sequences",
    [CACHE] = "--cache-tokens",
    [CACHE_DTYPE] = "--cache-dtype",
    [STATES] = "--cache-states",
    [SUMS] = "--all-reduce",
};

ts_compatibility ts_compatibility_of(const char *fingerprint, uint64_t config_digest, const char *projection,
                                     const ts_model_limits *limits, const ts_device_info *device,
                                     const ts_device_options *options, ts_sum_way way) {
    ts_compatibility profile = {0};
    size_t room = TS_PROFILE_VALUE_BYTES;
    snprintf(profile.values[TARGET], room, "%s", fingerprint);
    snprintf(profile.values[PROJECTION], room, projection[0] != '\0' ? "with fingerprint %s" : "none%s", projection);
    /* A CPU's name goes on to its threads, which change no result. */
    bool is_cpu = device->kind == TS_DEVICE_CPU;
    snprintf(profile.values[DEVICE], room, "%.*s%s", (int)strcspn(device->name, is_cpu ? "," : ""), device->name,
             is_cpu ? ")" : "");
    snprintf(profile.values[KERNELS], room, "%s", options->portable ? "on" : "off");
    snprintf(profile.values[LIMITS], room, "%s", options->sm120_limits ? "on" : "off");
    ts_digest_print(config_digest, profile.values[CONFIG]);
    snprintf(profile.values[DTYPE], room, "%s", ts_dtype_name(limits->dtype));
    snprintf(profile.values[STEP], room, "%d, in steps of %d rows", limits->max_sequences, limits->max_rows);
    snprintf(profile.values[CACHE], room, limits->cache_tokens > 0 ? "%d" : "auto", limits->cache_tokens);
    snprintf(profile.values[CACHE_DTYPE], room, "%s", limits->fp8_cache ? "fp8" : "auto");
    snprintf(profile.values[STATES], room, limits->states > 0 ? "%d" : "auto", limits->states);
    snprintf(profile.values[SUMS], room, "%s", TS_SUM_WAY_NAMES[way]);
    return profile;
}

ts_status ts_compatibility_check(const ts_compatibility *profiles, int ranks) {
    for (int rank = 1; rank < ranks; rank++) {
        for (int i = 0; i < TS_PROFILE_VALUES; i++) {
            const char *theirs = profiles[rank].values[i];
            const char *ours = profiles[0].values[i];
            if (strncmp(theirs, ours, TS_PROFILE_VALUE_BYTES) != 0) {
                return TS_FAIL(TS_MISMATCH, "rank %d has %s %.*s, but rank 0 has %s", rank, NAMES[i],
                               TS_PROFILE_VALUE_BYTES, theirs, ours);
            }
        }
    }
    return TS_OK;
}
