/* treespec serve: runs the two services until a signal comes or one of them ends. */
#include "cli/commands.h"
#include "cli/local_engine.h"
#include "cli/process.h"
#include "common/base/lifetime.h"
#include "common/net/address.h"
#include "common/rpc/messages/serving_options.h"
#include "common/rpc/server_options.h"
#include "kernels/base/clock.h"
#include "verifier_svc/engine/engine.h"

#include <poll.h>
#include <string.h>

#define HTTP_PREFIX "http on "

enum {
    WATCH_MILLISECONDS = 50,
    EXIT_SECONDS = 10, /* for the drafter to exit once its time to drain is up */
    DEFAULT_HTTP_PORT = 8000,
};

typedef struct serve_options {
    ts_options table;
    ts_engine_options engine;
    ts_serving_options serving;
    ts_server_options front;
    const char *verifier_metrics;
    const char *host;
    int port;                       /* -1 unless given */
    char http[TS_CHILD_LINE_BYTES]; /* the address that those two make */
} serve_options;

static void declare_options(serve_options *to) {
    *to = (serve_options){.serving = {.max_sequences = TS_DEFAULT_MAX_SEQUENCES}, .port = -1};
    to->table.usage = "treespec serve MODEL [options]";
    to->table.operand = "model";
    to->table.about = "Starts a verifier and a drafter, and serves generation over gRPC and HTTP until a signal.";
    ts_engine_options_add(&to->table, &to->engine, TS_ROLE_BOTH);
    ts_serving_options_add(&to->table, &to->serving, TS_ROLE_BOTH);
    ts_server_options_add(&to->table, &to->front, "127.0.0.1:50051");
    ts_options_add(&to->table, (ts_option){"verifier-metrics", "HOST:PORT", "where to serve the verifier's metrics",
                                           TS_OPTION_STRING, .to.string = &to->verifier_metrics});
    ts_options_add(&to->table, (ts_option){"port", "N", "serve HTTP on this port of --host, or of 127.0.0.1",
                                           TS_OPTION_INT, .to.integer = &to->port, .min = 0, .max = UINT16_MAX});
    ts_options_add(&to->table, (ts_option){"host", "HOST", "serve HTTP on this host, at --port or at 8000",
                                           TS_OPTION_STRING, .to.string = &to->host});
    ts_options_add_rivals(&to->table, "port", "http");
    ts_options_add_rivals(&to->table, "host", "http");
}

/* Makes --host and --port into --http. */
static ts_status join_http_address(serve_options *options) {
    if (options->host == NULL && options->port < 0) {
        return TS_OK;
    }
    const char *host = options->host != NULL ? options->host : "127.0.0.1";
    bool is_bare_ipv6 = host[0] != '[' && strchr(host, ':') != strrchr(host, ':');
    if (!is_bare_ipv6 && strchr(host, ':') != NULL && host[strlen(host) - 1] != ']') {
        return TS_FAIL(TS_INVALID, "--host: '%s' is not a host alone; give the port with --port", host);
    }
    snprintf(options->http, sizeof options->http, is_bare_ipv6 ? "[%s]:%d" : "%s:%d", host,
             options->port >= 0 ? options->port : DEFAULT_HTTP_PORT);
    options->serving.http = ts_options_find(&options->table, "http", strlen("http"))->given = options->http;
    return ts_address_check_option("host", options->http);
}

/* The drafter would find these faults only once the target has loaded. */
static ts_status check_options(serve_options *options) {
    TS_TRY(ts_options_check_rivals(&options->table));
    TS_TRY(join_http_address(options));
    TS_TRY(ts_address_check_option("listen", options->front.listen));
    TS_TRY(ts_address_check_option("http", options->serving.http));
    TS_TRY(ts_address_check_option("metrics", options->front.metrics));
    TS_TRY(ts_address_check_option("verifier-metrics", options->verifier_metrics));
    ts_status status = ts_access_load(&options->front.access);
    ts_access_unload(&options->front.access);
    return status;
}

/* Adds those of the options in `taken` that this command was given. */
static void pass_on(serve_options *options, const ts_options *taken, ts_service_words *to) {
    for (const ts_option *each = taken->table; each < taken->table + taken->count; each++) {
        const ts_option *own = ts_options_find(&options->table, each->name, strlen(each->name));
        for (int i = 0; own->kind == TS_OPTION_STRINGS && i < own->to.strings->count; i++) {
            ts_service_words_add(to, own->name, own->to.strings->values[i]);
        }
        if (own->given != NULL && own->kind != TS_OPTION_STRINGS) {
            ts_service_words_add(to, own->name, own->kind == TS_OPTION_FLAG ? NULL : own->given);
        }
    }
}

static void instruct_drafter(serve_options *options, ts_service_words *to) {
    ts_options taken = {0};
    ts_serving_options_add(&taken, &(ts_serving_options){0}, TS_ROLE_DRAFTER);
    ts_server_options_add(&taken, &(ts_server_options){0}, NULL);
    pass_on(options, &taken, to);
    if (options->serving.http != NULL && options->serving.served_model_names.count == 0) {
        /* The drafter's own --model may be the folder that this name stands for. */
        ts_service_words_add(to, "served-model-name",
                             ts_options_find(&options->table, "model", strlen("model"))->given);
    }
    if (options->front.access.token_file != NULL) {
        ts_service_words_add(to, "verifier-token-file", options->front.access.token_file);
    }
}

/* Its gRPC port is on loopback, so it needs no TLS; but any user of this machine can reach it, so it needs the token.
 */
static void instruct_verifier(serve_options *options, ts_service_words *to) {
    ts_options taken = {0};
    ts_serving_options_add(&taken, &(ts_serving_options){0}, TS_ROLE_VERIFIER);
    pass_on(options, &taken, to);
    const ts_access *access = &options->front.access;
    if (access->token_file != NULL) {
        ts_service_words_add(to, "token-file", access->token_file);
    }
    if (options->verifier_metrics != NULL) {
        ts_service_words_add(to, "metrics", options->verifier_metrics);
    }
    if (options->verifier_metrics != NULL && access->cert_file != NULL) {
        ts_service_words_add(to, "tls-cert", access->cert_file);
        ts_service_words_add(to, "tls-key", access->key_file);
        ts_service_words_add(to, "tls-metrics-only", NULL);
    }
}

static ts_status print_address(const char *prefix, const char *address) {
    char line[2 * TS_CHILD_LINE_BYTES];
    int bytes = snprintf(line, sizeof line, "%s%s\n", prefix, address);
    return ts_process_write(line, (size_t)bytes);
}

/* Waits for the service's line that starts with `prefix`. */
static ts_status relay_address(ts_child *service, const char *prefix) {
    char address[TS_CHILD_LINE_BYTES];
    TS_TRY(ts_child_await(service, prefix, NULL, address));
    return print_address(prefix, address);
}

/* A second signal ends the wait, and so does the verifier's death. Stopping the engine then ends the open calls. */
static ts_status drain(ts_local_engine *engine, int seconds) {
    ts_process_signal = 0;
    kill(engine->drafter.pid, SIGTERM);
    double deadline = ts_clock_seconds() + seconds + EXIT_SECONDS;
    while (ts_process_signal == 0 && ts_clock_seconds() < deadline) {
        ts_status ended = ts_child_check(&engine->drafter, WATCH_MILLISECONDS * 1e-3);
        if (ended != TS_OK) {
            return engine->drafter.wait_status == 0 ? TS_OK : ended;
        }
        TS_TRY(ts_local_engine_check_verifier(engine, 0));
    }
    return TS_OK;
}

static ts_status serve(const serve_options *options, const ts_local_setup *setup, ts_local_engine *engine) {
    TS_TRY(ts_local_engine_start(engine, setup, &options->engine));
    TS_TRY(print_address(TS_LISTENING_PREFIX, engine->drafter.address));
    TS_TRY(options->front.metrics != NULL ? relay_address(&engine->drafter, TS_METRICS_PREFIX) : TS_OK);
    TS_TRY(options->verifier_metrics != NULL ? print_address("verifier " TS_METRICS_PREFIX, engine->verifier_metrics)
                                             : TS_OK);
    TS_TRY(options->serving.http != NULL ? relay_address(&engine->drafter, HTTP_PREFIX) : TS_OK);
    while (ts_process_signal == 0) {
        TS_TRY(ts_local_engine_check(engine, 0));
        poll(NULL, 0, WATCH_MILLISECONDS);
    }
    return ts_process_signal == SIGTERM ? drain(engine, options->serving.drain_seconds) : TS_OK;
}

int ts_command_serve(int argc, char **argv) {
    serve_options options;
    declare_options(&options);
    int exit_code;
    if (!ts_options_read(&options.table, argc, argv, &exit_code)) {
        return exit_code;
    }
    ts_engine_options_set_up_log(&options.engine, "treespec");
    if (check_options(&options) != TS_OK) {
        return ts_process_usage_error();
    }
    /* A container's first process ignores a signal that it has no handler for, and the hub may take long. */
    ts_lifetime_loading();
    ts_local_setup setup = {.options = &options.table};
    instruct_verifier(&options, &setup.verifier);
    instruct_drafter(&options, &setup.drafter);
    ts_status status = options.serving.dry_run ? ts_local_engine_dry_run(&setup, &options.engine)
                                               : ts_local_engine_fetch(&setup, &options.engine);
    if (status != TS_OK || options.serving.dry_run) {
        return ts_process_model_error(status);
    }
    ts_process_catch_signals();
    ts_local_engine engine;
    status = serve(&options, &setup, &engine);
    return ts_process_exit_code(ts_local_engine_stop(&engine, status));
}
