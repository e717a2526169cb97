/* What the services will need of their devices, worked out before either starts. */
#ifndef TS_CLI_PLANNING_H
#define TS_CLI_PLANNING_H

#include "common/base/engine_options.h"
#include "common/cache/memory.h"
#include "drafter_svc/drafters/drafter.h"
#include "kernels/collective.h"

/* One device, in bytes but for the tokens. */
typedef struct ts_device_plan {
    ts_memory_plan model;
    size_t runtime_bytes, cache_bytes, total_bytes;
} ts_device_plan;

/* One service: the verifier with a device for each rank, or the drafter with one. */
typedef struct ts_service_plan {
    int count;
    ts_device_plan devices[TS_MAX_RANKS];
    int kv_tokens;        /* that fit on the fullest device */
    int cache_tokens;     /* that the service would allocate; 0 if it does not fit */
    size_t missing_bytes; /* on the fullest device, for the cache that was asked for or else for the smallest */
} ts_service_plan;

/* The models to plan for, and the kind of device. All zeros is a closed one. */
typedef struct ts_planner {
    const ts_engine_options *settings;
    ts_device_options device;
    ts_dtype dtype;
    ts_checkpoint *target;
    ts_checkpoint *drafter; /* or NULL */
    ts_target_config config;
    bool lends_embedding; /* The owner may set this, if the drafter will read the verifier's. */
} ts_planner;

/* With `config_only` it reads no more than each model's config; otherwise planning checks the tensors too. `kind` is
 * not TS_DEVICE_AUTO. Close the planner whatever the outcome. */
ts_status ts_planner_open(ts_planner *planner, const ts_engine_options *settings, ts_device_kind kind,
                          bool config_only);
void ts_planner_close(ts_planner *planner);

/* The setup for the planner's drafter, with no device and no cache. */
ts_drafter_setup ts_planner_drafter_setup(const ts_planner *planner);

/* Both fill the count and each device's `model`, and zero the rest. `named_tokens` is as in ts_drafter_setup. */
ts_status ts_plan_verifier(const ts_planner *planner, int ranks, int max_sequences, ts_service_plan *out);
ts_status ts_plan_drafter(const ts_planner *planner, int named_tokens, ts_service_plan *out);

/* Fills the rest, for devices of `device_bytes` each. */
void ts_plan_fit(const ts_planner *planner, size_t device_bytes, ts_service_plan *plan);

#endif
