/* The options that say how the services take and schedule work, declared once for them and for treespec serve. */
#ifndef TS_COMMON_RPC_MESSAGES_SERVING_OPTIONS_H
#define TS_COMMON_RPC_MESSAGES_SERVING_OPTIONS_H

#include "common/base/engine_options.h"

enum {
    TS_GENERATION_CONFIG_NONE,
    TS_GENERATION_CONFIG_AUTO,
};

typedef struct ts_serving_options {
    int drain_seconds;
    bool no_prefix_cache;
    bool dry_run;

    /* The verifier's. The default of `max_sequences` is its engine's, so the program sets it beforehand. */
    int prefill_chunk; /* 0 is auto */
    int prefill_step_ms, max_sequences;

    /* The drafter's. */
    int budget; /* -1 is auto */
    int max_queue;
    bool no_draft_noise, no_request_log;
    const char *http; /* or NULL */
    ts_option_strings served_model_names, cors_origins;
    bool parse_special;
    int generation_config;
    int http_idle_seconds, http_connections;
} ts_serving_options;

/* Sets the other defaults, and adds the role's own options and those of both services. */
void ts_serving_options_add(ts_options *options, ts_serving_options *serving, ts_engine_role role);

#endif
