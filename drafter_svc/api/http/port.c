#include "drafter_svc/api/http/port.h"

#include "common/metrics/process.h"
#include "drafter_svc/api/http/server.h"
#include "kernels/base/clock.h"

#include <poll.h>
#include <stdlib.h>
#include <time.h>

enum {
    FILES_A_CONNECTION = 2, /* its socket, and its exchange's bell */
    FLUSH_SECONDS = 2,
    FLUSH_POLL_MILLISECONDS = 2,
};

static const double FILE_SHARE = 0.45; /* of the process's; gRPC's port and the verifiers need the rest */

struct ts_http_port {
    const ts_serving_options *options;
    ts_http_listener listener;
    ts_http_server server;
};

static ts_status explain(const ts_http_port *port, ts_status status) {
    return status == TS_OK
               ? TS_OK
               : TS_FAIL(TS_UNAVAILABLE, "cannot serve HTTP on %s: %s", port->options->http, ts_error_message());
}

ts_status ts_http_port_open(const ts_serving_options *options, const ts_access *access, ts_http_port **out) {
    ts_http_port *port = *out = calloc(1, sizeof *port);
    if (port == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    port->options = options;
    port->server.access = access;
    port->server.idle_seconds = (unsigned)options->http_idle_seconds;
    port->server.cors_origins = &options->cors_origins;
    ts_http_readers_init(&port->server);
    return explain(port, ts_http_listener_bind(options->http, &port->listener));
}

ts_status ts_http_port_set_model(ts_http_port *port, const ts_text_model *model, const char *folder,
                                 const char *typed_name) {
    return port != NULL ? ts_served_model_open(model, folder, typed_name, port->options, &port->server.model) : TS_OK;
}

ts_status ts_http_port_start(ts_http_port *port, ts_loop *loop, ts_scheduler *scheduler) {
    if (port == NULL) {
        return TS_OK;
    }
    ts_http_server *server = &port->server;
    server->context = ts_scheduler_context(scheduler);
    ts_process_metrics_declare();
    server->start_time = time(NULL);
    server->serving = true;
    TS_TRY(ts_inbox_create(loop, scheduler, &server->inbox));
    ts_http_handlers handlers = {
        .name = "HTTP",
        .connections = ts_gate_affordable("HTTP", port->options->http_connections, FILES_A_CONNECTION, FILE_SHARE),
        .flags = MHD_USE_THREAD_PER_CONNECTION,
        .idle_seconds = server->idle_seconds,
        .on_request = ts_http_on_request,
        .on_completed = ts_http_on_completed,
        .context = server};
    return explain(port, ts_http_listener_start(&port->listener, server->access, &handlers));
}

void ts_http_port_announce(const ts_http_port *port) {
    if (port != NULL) {
        printf("http on %s\n", port->listener.address);
        fflush(stdout);
    }
}

void ts_http_port_set_serving(ts_http_port *port, bool serving, int context) {
    if (port != NULL) {
        atomic_store_explicit(&port->server.serving, serving, memory_order_relaxed);
        atomic_store_explicit(&port->server.context, context, memory_order_relaxed);
    }
}

void ts_http_port_close(ts_http_port *port) {
    if (port == NULL) {
        return;
    }
    ts_http_server *server = &port->server;
    server->serving = false;
    server->closing = true;
    if (server->inbox != NULL) {
        ts_inbox_close(server->inbox);
    }
    double deadline = ts_clock_seconds() + FLUSH_SECONDS;
    while (server->open_requests > 0 && ts_clock_seconds() < deadline) {
        poll(NULL, 0, FLUSH_POLL_MILLISECONDS);
    }
    ts_http_listener_close(&port->listener);
    ts_inbox_destroy(server->inbox);
    ts_http_readers_destroy(server);
    ts_served_model_close(&server->model);
    free(port);
}
