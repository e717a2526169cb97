/* A verifier and a drafter, run as this process's children and joined on loopback. For the main thread only. */
#ifndef TS_CLI_LOCAL_ENGINE_H
#define TS_CLI_LOCAL_ENGINE_H

#include "cli/child.h"
#include "common/base/engine_options.h"

typedef struct ts_local_engine {
    ts_child verifier; /* not running if the drafter's process holds both */
    ts_child drafter;  /* its address is where clients connect */
    bool is_one_process;
    char verifier_metrics[TS_CHILD_LINE_BYTES]; /* their address, if it serves them */
    bool has_tokenizer;
} ts_local_engine;

enum {
    TS_MAX_SERVICE_WORDS = TS_MAX_OPTIONS + 2 * TS_MAX_OPTION_REPEATS /* Two of the options may be repeated. */
};

/* More options for one service. Names and values are borrowed, and a flag's value is NULL. */
typedef struct ts_service_words {
    int count;
    const char *names[TS_MAX_SERVICE_WORDS], *values[TS_MAX_SERVICE_WORDS];
} ts_service_words;

void ts_service_words_add(ts_service_words *words, const char *name, const char *value);

/* What the services are started with. Each engine option that `options` was given is passed on. */
typedef struct ts_local_setup {
    const ts_options *options;
    ts_service_words verifier, drafter; /* The drafter's say where it listens. */
} ts_local_setup;

/* For a command that is itself the only client. */
ts_local_setup ts_local_setup_for_one_client(const ts_options *options);

/* Points the settings' models at their folders. Before it downloads any weights, each service must pass its --dry-run.
 * A service that fails has logged the cause, and the error message is then empty. */
ts_status ts_local_engine_fetch(const ts_local_setup *setup, ts_engine_options *settings);
/* The same checks, whether or not weights are missing. It downloads none. */
ts_status ts_local_engine_dry_run(const ts_local_setup *setup, ts_engine_options *settings);

/* After ts_local_engine_fetch: starts both services, with the devices shared out as in placement.h. Call it before gRPC
 * starts any thread, and call ts_local_engine_stop whatever the outcome. */
ts_status ts_local_engine_start(ts_local_engine *engine, const ts_local_setup *setup,
                                const ts_engine_options *settings);

/* Waits about `seconds` for either service to end, and fails, saying how, if one has. */
ts_status ts_local_engine_check(ts_local_engine *engine, double seconds);

/* The same for a verifier that has a process of its own. */
ts_status ts_local_engine_check_verifier(ts_local_engine *engine, double seconds);

/* Returns `outcome`, a call's. If a service's death broke the call's connection, the error message now says so. */
ts_status ts_local_engine_explain(ts_local_engine *engine, ts_status outcome);

/* Stops both at once. Returns `outcome` if that is a failure, and otherwise whether they stopped cleanly. */
ts_status ts_local_engine_stop(ts_local_engine *engine, ts_status outcome);

/* Whether a program in that role takes --`name` as one of its engine options. */
bool ts_is_engine_option(const char *name, ts_engine_role role);

#endif
