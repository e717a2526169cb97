#include "common/rpc/server.h"

#include "common/base/log.h"
#include "common/net/address.h"
#include "common/net/gate.h"
#include "common/net/metrics_port.h"
#include "common/rpc/health.h"
#include "common/rpc/reflection.h"
#include "kernels/base/clock.h"

#include <grpc/grpc_security.h>
#include <grpc/support/alloc.h>
#include <grpc/support/log.h>
#include <grpc/support/string_util.h>
#include <math.h>
#include <stdio.h>

enum {
    /* gRPC's default of five minutes hangs up on clients that keep their connections alive. */
    MIN_PING_INTERVAL_MILLISECONDS = 500,
    /* gRPC's buffers may hold this many of the largest messages. Beyond that it slows its clients, and then cancels
     * calls. */
    BUFFERED_MESSAGES = 48,
};

static const double FILE_SHARE = 0.35;      /* of the process's; an HTTP port and the devices need the rest */
static const double FLUSH_SECONDS = 2;      /* for finished calls to deliver what they have queued */
static const double PARTING_SECONDS = 0.25; /* the least for clients to confirm that they have read all */

struct ts_server {
    ts_loop *loop;
    ts_access access; /* its text is borrowed */
    grpc_server *server;
    char *bound_address;
    int max_message_bytes;
    ts_gate *gate;
    ts_metrics_port *metrics;
    const char *method;
    char *service;
    ts_call_handler *handler;
    void *context;
    ts_health health;
    ts_reflection reflection;

    ts_tag call_tag, shutdown_tag;
    bool stopping;      /* new calls are refused */
    bool shutting_down; /* gRPC has been told to close the port */
    bool accepting, stopped;
    /* gRPC's while `accepting`. */
    grpc_call *call;
    grpc_call_details details;
    grpc_metadata_array metadata;
};

static void accept_next(ts_server *server) {
    grpc_call_details_init(&server->details);
    grpc_metadata_array_init(&server->metadata);
    grpc_completion_queue *queue = ts_loop_queue(server->loop);
    server->accepting = grpc_server_request_call(server->server, &server->call, &server->details, &server->metadata,
                                                 queue, queue, &server->call_tag) == GRPC_CALL_OK;
    if (server->accepting) {
        ts_loop_expect(server->loop);
    }
}

static bool asks_for(const ts_server *server, const char *method) {
    return grpc_slice_str_cmp(server->details.method, method) == 0;
}

static ts_status admit(const ts_server *server) {
    for (size_t i = 0; i < server->metadata.count; i++) {
        const grpc_metadata *header = &server->metadata.metadata[i];
        if (grpc_slice_str_cmp(header->key, "authorization") == 0) {
            return ts_access_admit(&server->access, (const char *)GRPC_SLICE_START_PTR(header->value),
                                   GRPC_SLICE_LENGTH(header->value));
        }
    }
    return ts_access_admit(&server->access, NULL, 0);
}

/* Until its call ends, the connection cannot be cut to make room for another. */
static void hand_over(ts_server *server, ts_stream *stream) {
    char *peer = grpc_call_get_peer(server->call);
    uint64_t hold;
    ts_status status = ts_gate_hold_peer(server->gate, peer, &hold);
    gpr_free(peer);
    if (status != TS_OK) {
        ts_stream_refuse(stream, status);
        return;
    }
    ts_stream_admit(stream, hold, (size_t)server->max_message_bytes);
    server->handler(server->context, stream);
}

/* Health comes before the token, which probes cannot send. */
static void dispatch(ts_server *server) {
    ts_stream *stream = ts_stream_of_server_call(server->loop, server->call);
    if (server->stopping) {
        ts_stream_abort(stream, TS_FAIL(TS_UNAVAILABLE, "the service is shutting down"));
    } else if (asks_for(server, TS_HEALTH_CHECK_METHOD)) {
        ts_own_calls_add(&server->health.checks, stream);
    } else if (asks_for(server, TS_HEALTH_WATCH_METHOD)) {
        ts_own_calls_add(&server->health.watches, stream);
    } else if (admit(server) != TS_OK) {
        ts_stream_deny(stream);
    } else if (asks_for(server, server->method)) {
        hand_over(server, stream);
    } else if (asks_for(server, TS_REFLECTION_METHOD) || asks_for(server, TS_ALPHA_REFLECTION_METHOD)) {
        ts_own_calls_add(&server->reflection.streams, stream);
    } else {
        ts_stream_refuse(stream,
                         TS_FAIL(TS_UNSUPPORTED, "this port serves only %s, health and reflection", server->method));
    }
}

static void on_call(void *context, bool ok) {
    ts_server *server = context;
    server->accepting = false;
    if (ok) {
        dispatch(server);
    }
    grpc_call_details_destroy(&server->details);
    grpc_metadata_array_destroy(&server->metadata);
    if (!server->shutting_down) {
        accept_next(server);
    }
}

static void on_shutdown(void *context, bool ok) {
    (void)ok;
    ts_server *server = context;
    server->stopped = true;
}

static grpc_server_credentials *credentials_for(const ts_access *access) {
    if (access->cert == NULL) {
        return grpc_insecure_server_credentials_create();
    }
    grpc_ssl_pem_key_cert_pair pair = {.private_key = access->key, .cert_chain = access->cert};
    return grpc_ssl_server_credentials_create_ex(NULL, &pair, 1, GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE, NULL);
}

static ts_status bind_port(ts_server *server, const char *address, int connections) {
    size_t host_bytes;
    TS_TRY(ts_address_check(address, &host_bytes));
    grpc_server_credentials *credentials = credentials_for(&server->access);
    int port = grpc_server_add_http2_port(server->server, address, credentials);
    grpc_server_credentials_release(credentials);
    if (port <= 0) {
        return TS_FAIL(TS_UNAVAILABLE, "cannot listen on %s: the port is in use or forbidden, or the host is not local",
                       address);
    }
    gpr_asprintf(&server->bound_address, "%.*s:%d", (int)host_bytes, address, port);
    connections = ts_gate_affordable("gRPC", connections > 0 ? connections : TS_DEFAULT_CONNECTIONS, 1, FILE_SHARE);
    return ts_gate_open("gRPC", port, connections, &server->gate);
}

bool ts_server_warn_if_exposed(const char *address, const ts_access *access) {
    const char *gaps = ts_access_gaps(access);
    if (address == NULL || gaps == NULL || ts_address_is_loopback(address)) {
        return false;
    }
    ts_log_info("warning: other hosts can reach %s, and it has %s", address, gaps);
    return true;
}

ts_status ts_server_open(ts_loop *loop, const ts_server_options *options, int max_message_bytes, ts_server **out) {
    grpc_resource_quota *quota = grpc_resource_quota_create("server");
    grpc_resource_quota_resize(quota, (size_t)max_message_bytes * BUFFERED_MESSAGES);
    grpc_arg settings[] = {
        {.type = GRPC_ARG_POINTER,
         .key = GRPC_ARG_RESOURCE_QUOTA,
         .value.pointer = {quota, grpc_resource_quota_arg_vtable()}},
        /* gRPC would inflate a message to any size before it looks at the limit. */
        ts_integer_arg(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0),
        ts_integer_arg(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, max_message_bytes),
        /* Otherwise a second service on the same port would start, and silently get half of the calls. */
        ts_integer_arg(GRPC_ARG_ALLOW_REUSEPORT, 0),
        ts_integer_arg(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, MIN_PING_INTERVAL_MILLISECONDS),
        TS_KEEPALIVE_ARGS(options->keepalive),
    };
    grpc_channel_args arguments = {sizeof settings / sizeof *settings, settings};
    ts_server *server = gpr_malloc(sizeof *server);
    *server =
        (ts_server){.loop = loop,
                    .access = options->tls_metrics_only ? (ts_access){.token = options->access.token} : options->access,
                    .server = grpc_server_create(&arguments, NULL),
                    .max_message_bytes = max_message_bytes,
                    .call_tag = {on_call, server, NULL},
                    .shutdown_tag = {on_shutdown, server, NULL}};
    grpc_resource_quota_unref(quota);
    grpc_server_register_completion_queue(server->server, ts_loop_queue(loop), NULL);
    ts_status status = bind_port(server, options->listen, options->connections);
    if (status == TS_OK && options->metrics != NULL) {
        status = ts_metrics_listen(options->metrics, &options->access, &server->metrics);
    }
    if (status != TS_OK) {
        ts_server_destroy(server);
        return status;
    }
    if (!ts_server_warn_if_exposed(options->listen, &server->access)) {
        ts_server_warn_if_exposed(options->metrics, &options->access);
    }
    *out = server;
    return TS_OK;
}

static void log_grpc_error(gpr_log_func_args *line) {
    if (line->severity == GPR_LOG_SEVERITY_ERROR) {
        char text[512];
        snprintf(text, sizeof text, "%s", line->message);
        ts_log_frequent_event("grpc_error", &(ts_log_field){"message", text, 0}, 1);
    }
}

void ts_server_start(ts_server *server, const char *method, ts_call_handler *handler, void *context) {
    server->method = method;
    server->handler = handler;
    server->context = context;
    gpr_asprintf(&server->service, "%.*s", (int)strcspn(method + 1, "/"), method + 1);
    ts_health_init(&server->health, server->service);
    ts_reflection_init(&server->reflection, server->service);
    gpr_set_log_function(log_grpc_error);
    grpc_server_start(server->server);
    accept_next(server);
    printf("listening on %s\n", server->bound_address);
    ts_metrics_announce(server->metrics);
    fflush(stdout);
}

const char *ts_server_address(const ts_server *server) {
    return server->bound_address;
}

void ts_server_set_serving(ts_server *server, bool serving) {
    ts_health_set(&server->health, serving);
}

/* Closing a socket can destroy what its client has yet to read. gRPC's shutdown pings each client, and may close as
 * soon as that is answered, so the ping must go out behind all that the calls have queued. */
static void flush_and_shut_down(ts_server *server) {
    const int *flushing = ts_loop_flushing(server->loop);
    double deadline = *flushing > 0 ? ts_clock_seconds() + FLUSH_SECONDS : 0;
    while (*flushing > 0 && ts_clock_seconds() < deadline) {
        ts_loop_wait(server->loop);
    }
    server->shutting_down = true;
    ts_loop_expect(server->loop);
    grpc_server_shutdown_and_notify(server->server, ts_loop_queue(server->loop), &server->shutdown_tag);
    deadline = fmax(deadline, ts_clock_seconds() + PARTING_SECONDS);
    while (!server->stopped && ts_clock_seconds() < deadline) {
        ts_loop_wait(server->loop);
    }
}

void ts_server_destroy(ts_server *server) {
    if (server == NULL) {
        return;
    }
    server->stopping = true;
    ts_health_close(&server->health);
    ts_reflection_close(&server->reflection);
    flush_and_shut_down(server);
    grpc_server_cancel_all_calls(server->server);
    while (!server->stopped || server->accepting) {
        ts_loop_wait(server->loop);
    }
    grpc_server_destroy(server->server);
    ts_gate_close(server->gate);
    ts_metrics_close(server->metrics);
    gpr_free(server->service);
    gpr_free(server->bound_address);
    gpr_free(server);
}
