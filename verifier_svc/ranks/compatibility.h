/* The compatibility check between ranks: the settings that must be the same on all, as text, so that a difference can
 * be shown. */
#ifndef TS_VERIFIER_SVC_RANKS_COMPATIBILITY_H
#define TS_VERIFIER_SVC_RANKS_COMPATIBILITY_H

#include "kernels/collective.h"
#include "verifier_svc/engine/engine.h"

enum {
    TS_PROFILE_VALUES = 12,
    TS_PROFILE_VALUE_BYTES = 128,
};

typedef struct ts_compatibility {
    char values[TS_PROFILE_VALUES][TS_PROFILE_VALUE_BYTES];
} ts_compatibility;

/* `projection` is a sampled fingerprint, or empty. limits->cache_tokens is the size that was asked for. */
ts_compatibility ts_compatibility_of(const char *fingerprint, uint64_t config_digest, const char *projection,
                                     const ts_model_limits *limits, const ts_device_info *device,
                                     const ts_device_options *options, ts_sum_way way);

/* Fails with TS_MISMATCH, giving both values, for the first rank that differs from rank 0. */
ts_status ts_compatibility_check(const ts_compatibility *profiles, int ranks);

#endif
