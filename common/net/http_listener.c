#include "common/net/http_listener.h"

#include "common/base/log.h"
#include "common/net/address.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

ts_status ts_http_listener_bind(const char *address, ts_http_listener *out) {
    *out = (ts_http_listener){0};
    size_t host_bytes;
    TS_TRY(ts_address_check(address, &host_bytes));
    TS_TRY(ts_address_listen(address, &out->socket, &out->port));
    if (asprintf(&out->address, "%.*s:%d", (int)host_bytes, address, out->port) < 0) {
        close(out->socket);
        *out = (ts_http_listener){0};
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    return TS_OK;
}

/* What the library keeps for a request. */
typedef struct request_state {
    uint64_t hold;
    void *own; /* the port's */
} request_state;

static enum MHD_Result refuse_as_full(struct MHD_Connection *connection) {
    ts_log_refusal("HTTP", "", "503", ts_error_message());
    return ts_http_respond_with_text(connection, MHD_HTTP_SERVICE_UNAVAILABLE, "text/plain", ts_error_message(),
                                     strlen(ts_error_message()));
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *piece, size_t *piece_bytes,
                                  void **state) {
    const ts_http_listener *listener = context;
    request_state *request = *state;
    if (request == NULL) {
        request = *state = calloc(1, sizeof *request);
        if (request == NULL) {
            return MHD_NO;
        }
        int socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        if (strcmp(method, MHD_HTTP_METHOD_POST) == 0 && ts_http_admit(listener->access, connection) == TS_OK &&
            ts_gate_hold_socket(listener->gate, socket, &request->hold) != TS_OK) {
            return refuse_as_full(connection);
        }
    }
    const ts_http_handlers *handlers = &listener->handlers;
    return handlers->on_request(handlers->context, connection, path, method, version, piece, piece_bytes,
                                &request->own);
}

static void on_completed(void *context, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode reason) {
    const ts_http_handlers *handlers = &((const ts_http_listener *)context)->handlers;
    request_state *request = *state;
    if (request == NULL) {
        return;
    }
    if (handlers->on_completed != NULL) {
        handlers->on_completed(handlers->context, connection, &request->own, reason);
    }
    ts_gate_release(request->hold);
    free(request);
    *state = NULL;
}

ts_status ts_http_listener_start(ts_http_listener *listener, const ts_access *access,
                                 const ts_http_handlers *handlers) {
    listener->access = access;
    listener->handlers = *handlers;
    TS_TRY(ts_gate_open(handlers->name, listener->port, handlers->connections, &listener->gate));
    bool tls = access->cert != NULL;
    struct MHD_OptionItem settings[] = {
        /* At its own limit the library would stop accepting, so the gate's must come first. */
        {MHD_OPTION_CONNECTION_LIMIT, (intptr_t)2 * ts_gate_most_sockets(handlers->connections), NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, handlers->idle_seconds, NULL},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_completed, listener},
        {MHD_OPTION_LISTEN_SOCKET, listener->socket, NULL},
        {tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, access->cert},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, access->key},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags = handlers->flags | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | (tls ? MHD_USE_TLS : 0);
    listener->socket = -1;
    listener->daemon =
        MHD_start_daemon(flags, 0, NULL, NULL, on_request, listener, MHD_OPTION_ARRAY, settings, MHD_OPTION_END);
    if (listener->daemon == NULL) {
        return TS_FAIL(TS_UNAVAILABLE, "the HTTP server did not start%s", tls ? " with this certificate and key" : "");
    }
    return TS_OK;
}

void ts_http_listener_close(ts_http_listener *listener) {
    if (listener->daemon != NULL) {
        MHD_stop_daemon(listener->daemon);
    } else if (listener->address != NULL && listener->socket >= 0) {
        close(listener->socket);
    }
    ts_gate_close(listener->gate);
    free(listener->address);
    *listener = (ts_http_listener){0};
}

ts_status ts_http_admit(const ts_access *access, struct MHD_Connection *connection) {
    const char *offered = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_AUTHORIZATION);
    const char *key = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "X-Api-Key");
    ts_status status = ts_access_admit(access, offered, offered != NULL ? strlen(offered) : 0);
    char *bearer;
    if (status != TS_OK && key != NULL && asprintf(&bearer, "Bearer %s", key) >= 0) {
        status = ts_access_admit(access, bearer, strlen(bearer));
        free(bearer);
    }
    return status;
}

enum MHD_Result ts_http_respond(struct MHD_Connection *connection, unsigned code, const char *methods,
                                struct MHD_Response *response) {
    if (response == NULL) {
        return MHD_NO;
    }
    if (code == MHD_HTTP_UNAUTHORIZED) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    } else if (code == MHD_HTTP_METHOD_NOT_ALLOWED) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, methods);
    }
    enum MHD_Result result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}

enum MHD_Result ts_http_respond_with_text(struct MHD_Connection *connection, unsigned code, const char *type,
                                          const void *body, size_t bytes) {
    struct MHD_Response *response = MHD_create_response_from_buffer(bytes, (void *)body, MHD_RESPMEM_MUST_COPY);
    if (response != NULL) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    }
    return ts_http_respond(connection, code, "GET, HEAD", response);
}
