#include "drafter_svc/api/http/port.h"

#include "drafter_svc/api/http/server.h"
#include "kernels/base/clock.h"

#include <poll.h>
#include <stdlib.h>
#include <time.h>

enum {
    FILES_A_CONNECTION = 2, /* its socket, and its exchange's bell */
    LARGE_READERS = 2,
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
    sem_init(&port->server.large_readers, 0, LARGE_READERS);
    return explain(port, ts_http_listener_bind(options->http, &port->listener));
}

ts_status ts_http_port_start(ts_http_port *port, const ts_text_model *model, ts_loop *loop, ts_scheduler *scheduler) {
    if (port == NULL) {
        return TS_OK;
    }
    ts_http_server *server = &port->server;
    server->model = model;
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

void ts_http_port_set_serving(ts_http_port *port, bool serving) {
    if (port != NULL) {
        atomic_store_explicit(&port->server.serving, serving, memory_order_relaxed);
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
    sem_destroy(&server->large_readers);
    free(port);
}
