#include "common/net/http_listener.h"

#include "common/net/address.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

ts_status ts_http_listener_bind(const char *address, ts_http_listener *out) {
    *out = (ts_http_listener){0};
    size_t host_bytes;
    int port;
    TS_TRY(ts_address_check(address, &host_bytes));
    TS_TRY(ts_address_listen(address, &out->socket, &port));
    if (asprintf(&out->address, "%.*s:%d", (int)host_bytes, address, port) < 0) {
        close(out->socket);
        *out = (ts_http_listener){0};
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    return TS_OK;
}

ts_status ts_http_listener_start(ts_http_listener *listener, const ts_access *access, unsigned flags,
                                 const struct MHD_OptionItem *settings, MHD_AccessHandlerCallback handler,
                                 void *context) {
    bool tls = access->cert != NULL;
    struct MHD_OptionItem shared[] = {
        {MHD_OPTION_LISTEN_SOCKET, listener->socket, NULL},
        {tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, access->cert},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, access->key},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"},
        {MHD_OPTION_END, 0, NULL},
    };
    flags |= MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | (tls ? MHD_USE_TLS : 0);
    listener->socket = -1;
    listener->daemon = MHD_start_daemon(flags, 0, NULL, NULL, handler, context, MHD_OPTION_ARRAY, shared,
                                        MHD_OPTION_ARRAY, settings, MHD_OPTION_END);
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
    free(listener->address);
    *listener = (ts_http_listener){0};
}

ts_status ts_http_admit(const ts_access *access, struct MHD_Connection *connection) {
    const char *offered = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_AUTHORIZATION);
    return ts_access_admit(access, offered, offered != NULL ? strlen(offered) : 0);
}

enum MHD_Result ts_http_respond(struct MHD_Connection *connection, unsigned code, const char *type, const char *methods,
                                const void *body, size_t bytes) {
    struct MHD_Response *response = MHD_create_response_from_buffer(bytes, (void *)body, MHD_RESPMEM_MUST_COPY);
    if (response == NULL) {
        return MHD_NO;
    }
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    if (code == MHD_HTTP_UNAUTHORIZED) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    } else if (code == MHD_HTTP_METHOD_NOT_ALLOWED) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, methods);
    }
    enum MHD_Result result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}
