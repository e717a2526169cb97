#include "common/rpc/server.h"

#include "common/rpc/address.h"
#include "common/rpc/health.h"
#include "common/rpc/internal.h"

#include <grpc/grpc_security.h>
#include <grpc/support/alloc.h>
#include <grpc/support/string_util.h>
#include <stdio.h>

struct ts_server {
    ts_loop *loop;
    grpc_server *server;
    char *bound_address;
    const char *method;
    ts_call_handler *handler;
    void *context;
    ts_health health;

    ts_tag call_tag, shutdown_tag;
    bool accepting, stopping, stopped;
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

static void dispatch(ts_server *server) {
    ts_stream *stream = ts_stream_of_server_call(server->loop, server->call);
    if (server->stopping) {
        ts_stream_abort(stream, TS_FAIL(TS_UNAVAILABLE, "the service is shutting down"));
    } else if (grpc_slice_str_cmp(server->details.method, TS_HEALTH_METHOD) == 0) {
        ts_health_take(&server->health, stream);
    } else if (grpc_slice_str_cmp(server->details.method, server->method) != 0) {
        ts_stream_finish(stream,
                         TS_FAIL(TS_UNSUPPORTED, "this port serves only %s and %s", server->method, TS_HEALTH_METHOD));
    } else {
        server->handler(server->context, stream);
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
    if (!server->stopping) {
        accept_next(server);
    }
}

static void on_shutdown(void *context, bool ok) {
    (void)ok;
    ts_server *server = context;
    server->stopped = true;
}

ts_status ts_server_create(ts_loop *loop, const char *address, int max_message_bytes, ts_server **out) {
    size_t host_bytes;
    TS_TRY(ts_address_check(address, &host_bytes));
    grpc_arg settings[] = {
        ts_integer_arg(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, max_message_bytes),
        /* Otherwise a second service on the same port would start, and silently get half of the calls. */
        ts_integer_arg(GRPC_ARG_ALLOW_REUSEPORT, 0),
    };
    grpc_channel_args arguments = {sizeof settings / sizeof *settings, settings};
    ts_server *server = gpr_malloc(sizeof *server);
    *server = (ts_server){.loop = loop,
                          .server = grpc_server_create(&arguments, NULL),
                          .call_tag = {on_call, server, NULL},
                          .shutdown_tag = {on_shutdown, server, NULL}};
    grpc_server_register_completion_queue(server->server, ts_loop_queue(loop), NULL);
    grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();
    int port = grpc_server_add_http2_port(server->server, address, credentials);
    grpc_server_credentials_release(credentials);
    if (port <= 0) {
        ts_server_destroy(server);
        return TS_FAIL(TS_UNAVAILABLE, "cannot listen on %s: the port is in use or forbidden, or the host is not local",
                       address);
    }
    gpr_asprintf(&server->bound_address, "%.*s:%d", (int)host_bytes, address, port);
    *out = server;
    return TS_OK;
}

void ts_server_start(ts_server *server, const char *method, ts_call_handler *handler, void *context) {
    server->method = method;
    server->handler = handler;
    server->context = context;
    server->health = (ts_health){.method = method, .serving = true};
    grpc_server_start(server->server);
    accept_next(server);
    printf("listening on %s\n", server->bound_address);
    fflush(stdout);
}

void ts_server_set_serving(ts_server *server, bool serving) {
    server->health.serving = serving;
}

void ts_server_destroy(ts_server *server) {
    if (server == NULL) {
        return;
    }
    server->stopping = true;
    ts_loop_expect(server->loop);
    grpc_server_shutdown_and_notify(server->server, ts_loop_queue(server->loop), &server->shutdown_tag);
    grpc_server_cancel_all_calls(server->server);
    while (!server->stopped || server->accepting || server->health.open_checks > 0) {
        ts_loop_wait(server->loop);
    }
    grpc_server_destroy(server->server);
    gpr_free(server->bound_address);
    gpr_free(server);
}
