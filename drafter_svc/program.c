/* The drafter service reads its options, opens its ports, loads its models, and runs the event loop on which the
 * scheduler lives. On a signal it drains its requests before it exits. */
#include "drafter_svc/program.h"

#include "common/base/lifetime.h"
#include "common/base/log.h"
#include "common/hub/models.h"
#include "common/rpc/messages/serving_options.h"
#include "common/rpc/server.h"
#include "drafter_svc/api/grpc.h"
#include "drafter_svc/api/http/port.h"
#include "drafter_svc/request/request.h"
#include "drafter_svc/scheduler/scheduler.h"
#include "drafter_svc/verifiers/resolver.h"

#include <stdlib.h>

enum {
    MAX_REQUEST_BYTES = 8 << 20
};

typedef struct settings {
    ts_engine_options engine;
    ts_scheduler_options scheduler;
    ts_serving_options serving;
    ts_server_options ports;
    ts_access link_access;
    int verifier_wait;
    const char *model_name; /* --model as it was typed */
} settings;

typedef struct program {
    ts_loop *loop;
    ts_server *server;
    ts_grpc_api *grpc;
    ts_http_port *http; /* or NULL */
    ts_models models;
    ts_scheduler *scheduler;
    bool draining;
} program;

static bool read_settings(int argc, char **argv, settings *out, int *exit_code) {
    *out = (settings){.scheduler = {.resolve_interval = 5, .failover_wait = 30}, .verifier_wait = 600};
    ts_scheduler_options *scheduler = &out->scheduler;
    ts_options options = {.usage = "treespec-drafter --model PATH --verifier HOST:PORT[,HOST:PORT...] [options]",
                          .about = "Serves generation: drafts trees of tokens, and has verifiers check them."};
    ts_engine_options_add(&options, &out->engine, TS_ROLE_DRAFTER);
    const ts_option own[] = {
        {"verifier", "HOST:PORT,...", "the verifiers that hold the same model; a name may stand for several",
         TS_OPTION_STRING, .to.string = &scheduler->verifiers, .required = true},
        {"overlap", NULL, "draft for half of a verifier's requests while it checks the others", TS_OPTION_CHOICE,
         .to.integer = &scheduler->overlap, .choices = TS_SWITCH_NAMES},
        {"verifier-wait", "SECONDS", "how long to wait for the first verifier at start", TS_OPTION_INT,
         .to.integer = &out->verifier_wait, .min = 1, .max = 86400},
        {"failover-wait", "SECONDS", "how long a request waits while no verifier could take it", TS_OPTION_INT,
         .to.integer = &scheduler->failover_wait, .min = 0, .max = 86400},
        {"resolve-interval", "SECONDS", "how often the verifiers' names are looked up", TS_OPTION_INT,
         .to.integer = &scheduler->resolve_interval, .min = 1, .max = 86400},
    };
    for (size_t i = 0; i < sizeof own / sizeof *own; i++) {
        ts_options_add(&options, own[i]);
    }
    ts_access_add_link_options(&options, &out->link_access);
    ts_serving_options_add(&options, &out->serving, TS_ROLE_DRAFTER);
    ts_server_options_add(&options, &out->ports, "127.0.0.1:50051");
    bool goes_on = ts_options_read(&options, argc, argv, exit_code);
    out->model_name = out->engine.model;
    scheduler->default_budget = out->serving.budget >= 0 ? out->serving.budget : TS_AUTO_BUDGET;
    scheduler->merge_lookup = out->engine.merge_lookup;
    scheduler->max_queue = out->serving.max_queue;
    scheduler->no_draft_noise = out->serving.no_draft_noise;
    scheduler->no_request_log = out->serving.no_request_log;
    return goes_on;
}

static bool tick(program *self) {
    bool busy = ts_scheduler_tick(self->scheduler);
    bool serving = ts_scheduler_is_serving(self->scheduler);
    ts_server_set_serving(self->server, serving);
    ts_http_port_set_serving(self->http, serving, ts_scheduler_context(self->scheduler));
    return busy;
}

static bool has_drained(program *self, int drain_seconds) {
    if (!ts_lifetime_stopping()) {
        return false;
    }
    int open = ts_scheduler_drain(self->scheduler);
    bool over = ts_lifetime_overdue(drain_seconds) || open == 0;
    if (!over && !self->draining) {
        ts_log_info("draining %d requests, for up to %d s", open, drain_seconds);
    }
    self->draining = true;
    return over;
}

static void serve(program *self, int drain_seconds) {
    ts_grpc_api_serve(self->grpc, self->server);
    ts_http_port_announce(self->http);
    bool busy = false;
    while (!has_drained(self, drain_seconds)) {
        /* The event that ends a wait is acted on at once. Those that follow, such as a write to each client, share a
         * tick. */
        if (!busy) {
            ts_loop_wait(self->loop);
            tick(self);
        }
        ts_loop_poll(self->loop);
        busy = tick(self);
    }
}

static ts_status run(program *self, settings *chosen) {
    TS_TRY(ts_resolver_check(chosen->scheduler.verifiers));
    TS_TRY(ts_access_load(&chosen->ports.access));
    TS_TRY(ts_access_load(&chosen->link_access));
    TS_TRY(ts_hub_resolve_models(&chosen->engine, TS_ROLE_DRAFTER, chosen->serving.dry_run));
    self->loop = ts_loop_create();
    TS_TRY(ts_server_open(self->loop, &chosen->ports, MAX_REQUEST_BYTES, &self->server));
    if (chosen->serving.http != NULL) {
        TS_TRY(ts_http_port_open(&chosen->serving, &chosen->ports.access, &self->http));
        ts_server_warn_if_exposed(chosen->serving.http, &chosen->ports.access);
    }
    TS_TRY(ts_models_load(&chosen->engine, !chosen->serving.no_prefix_cache, chosen->serving.dry_run, &self->models));
    TS_TRY(ts_http_port_set_model(self->http, &self->models.text, chosen->engine.model, chosen->model_name));
    if (chosen->serving.dry_run) {
        return TS_OK;
    }
    ts_link_setup links = {.loop = self->loop,
                           .models = &self->models,
                           .timeout = chosen->engine.verifier_timeout,
                           .access = &chosen->link_access,
                           .keepalive = chosen->ports.keepalive};
    TS_TRY(ts_scheduler_create(&links, &chosen->scheduler, &self->scheduler));
    ts_lifetime_serving();
    TS_TRY(ts_scheduler_await(self->scheduler, chosen->verifier_wait));
    if (!ts_lifetime_stopping()) {
        TS_TRY(ts_grpc_api_create(&self->models.text, self->loop, self->scheduler, &self->grpc));
        TS_TRY(ts_http_port_start(self->http, self->loop, self->scheduler));
        serve(self, chosen->serving.drain_seconds);
    }
    return TS_OK;
}

int ts_drafter_main(int argc, char **argv, const ts_embedding_loan *loan) {
    ts_lifetime_loading();
    ts_lifetime_watch();
    ts_log_setup("treespec-drafter", false);
    settings chosen;
    int exit_code;
    if (!read_settings(argc, argv, &chosen, &exit_code)) {
        return exit_code;
    }
    ts_engine_options_set_up_log(&chosen.engine, "treespec-drafter");

    program self = {.models.loan = loan};
    ts_status status = run(&self, &chosen);
    if (status != TS_OK) {
        ts_log_error("%s", ts_error_message());
    }
    ts_scheduler_destroy(self.scheduler);
    ts_http_port_close(self.http);
    ts_server_destroy(self.server);
    ts_grpc_api_destroy(self.grpc);
    ts_loop_destroy(self.loop);
    ts_models_unload(&self.models);
    ts_access_unload(&chosen.ports.access);
    ts_access_unload(&chosen.link_access);
    return status == TS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
