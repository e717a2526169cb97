/* treespec-drafter: its options, its start and its loop. */
#include "common/base/log.h"
#include "common/rpc/address.h"
#include "common/rpc/generate_codec.h"
#include "common/rpc/lifetime.h"
#include "common/rpc/server.h"
#include "drafter_svc/request.h"
#include "drafter_svc/scheduler.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_REQUEST_BYTES = 8 << 20
};

typedef struct settings {
    ts_engine_options engine;
    const char *listen, *verifier;
    int budget; /* -1 is auto */
    int max_queue, verifier_wait;
} settings;

typedef struct program {
    ts_loop *loop;
    ts_server *server;
    ts_models models;
    ts_link link;
    ts_scheduler *scheduler;
} program;

static bool read_settings(int argc, char **argv, settings *out, int *exit_code) {
    *out = (settings){.listen = "127.0.0.1:50051", .budget = -1, .max_queue = 1024, .verifier_wait = 600};
    ts_options options = {.usage = "treespec-drafter --model PATH --verifier HOST:PORT [options]",
                          .about = "Serves generation: drafts trees of tokens, and has a verifier check them."};
    ts_engine_options_add(&options, &out->engine, TS_ROLE_DRAFTER);
    const ts_option own[] = {
        {"verifier", "HOST:PORT", "the verifier that holds the same model", TS_OPTION_STRING,
         .to.string = &out->verifier, .required = true},
        {"listen", "HOST:PORT", "where clients connect; port 0 is any free one", TS_OPTION_STRING,
         .to.string = &out->listen},
        {"budget", "N", "draft nodes a round, for requests that do not say", TS_OPTION_INT, .to.integer = &out->budget,
         .min = 0, .max = TS_MAX_BUDGET, .allows_auto = true},
        {"max-queue", "N", "requests that may wait for room", TS_OPTION_INT, .to.integer = &out->max_queue, .min = 1,
         .max = 1 << 16},
        {"verifier-wait", "SECONDS", "how long to wait for the verifier at start", TS_OPTION_INT,
         .to.integer = &out->verifier_wait, .min = 1, .max = 86400},
    };
    for (size_t i = 0; i < sizeof own / sizeof *own; i++) {
        ts_options_add(&options, own[i]);
    }
    return ts_options_read(&options, argc, argv, exit_code);
}

static ts_status check_settings(settings *chosen) {
    if (strchr(chosen->verifier, ',') != NULL) {
        return TS_FAIL(TS_UNSUPPORTED, "--verifier: a list of several verifiers is not supported; give one");
    }
    TS_TRY(ts_address_check(chosen->verifier, NULL));
    return ts_engine_options_check(&chosen->engine);
}

static void take_turn(program *self) {
    ts_scheduler_turn(self->scheduler);
    ts_server_set_serving(self->server, self->link.ready);
}

static void serve(program *self) {
    ts_server_start(self->server, TS_GENERATE_METHOD, ts_scheduler_add, self->scheduler);
    while (!ts_lifetime_stopping()) {
        /* The event that ends a wait is acted on at once. Those that follow, such as a write to each client, share a
         * turn. */
        ts_loop_wait(self->loop);
        take_turn(self);
        ts_loop_poll(self->loop);
        take_turn(self);
    }
}

static ts_status run(program *self, settings *chosen) {
    TS_TRY(check_settings(chosen));
    self->loop = ts_loop_create();
    TS_TRY(ts_server_create(self->loop, chosen->listen, MAX_REQUEST_BYTES, &self->server));
    TS_TRY(ts_models_load(&chosen->engine, &self->models));
    self->link = (ts_link){.loop = self->loop,
                           .address = chosen->verifier,
                           .models = &self->models,
                           .timeout = chosen->engine.verifier_timeout};
    ts_scheduler_options options = {chosen->budget, chosen->max_queue};
    TS_TRY(ts_scheduler_create(&self->link, options, &self->scheduler));
    ts_lifetime_serving();
    TS_TRY(ts_link_await(&self->link, chosen->verifier_wait));
    if (!ts_lifetime_stopping()) {
        serve(self);
    }
    return TS_OK;
}

int main(int argc, char **argv) {
    ts_lifetime_loading();
    ts_log_setup("treespec-drafter", false);
    settings chosen;
    int exit_code;
    if (!read_settings(argc, argv, &chosen, &exit_code)) {
        return exit_code;
    }
    ts_log_setup("treespec-drafter", chosen.engine.quiet);

    program self = {0};
    ts_status status = run(&self, &chosen);
    if (status != TS_OK) {
        ts_log_error("%s", ts_error_message());
    }
    ts_scheduler_destroy(self.scheduler);
    ts_link_close(&self.link);
    ts_server_destroy(self.server);
    ts_loop_destroy(self.loop);
    ts_models_unload(&self.models);
    return status == TS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
