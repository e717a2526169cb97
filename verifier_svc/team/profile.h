/* What must be the same on every rank, as text, so that a difference can be shown. */
#ifndef TS_VERIFIER_SVC_TEAM_PROFILE_H
#define TS_VERIFIER_SVC_TEAM_PROFILE_H

#include "verifier_svc/engine.h"

enum {
    TS_PROFILE_VALUES = 7,
    TS_PROFILE_VALUE_BYTES = 128,
};

typedef struct ts_profile {
    char values[TS_PROFILE_VALUES][TS_PROFILE_VALUE_BYTES];
} ts_profile;

/* `projection` is a sampled fingerprint, or empty. limits->cache_tokens is the size that was asked for. */
ts_profile ts_profile_of(const char *fingerprint, const char *projection, const ts_model_limits *limits,
                         const ts_device_info *device, bool portable);

/* Fails with TS_MISMATCH, giving both values, for the first rank that differs from rank 0. */
ts_status ts_profiles_check(const ts_profile *profiles, int ranks);

#endif
