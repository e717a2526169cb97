#include "common/rpc/metrics_port.h"

#include "common/metrics/metrics.h"
#include "common/metrics/process.h"
#include "common/rpc/address.h"

#include <grpc/support/alloc.h>
#include <grpc/support/string_util.h>
#include <microhttpd.h>
#include <string.h>

enum {
    MAX_CONNECTIONS = 128,
    MAX_CONNECTIONS_A_HOST = 32,
    IDLE_SECONDS = 10,
};

struct ts_metrics_port {
    const ts_access *access;
    struct MHD_Daemon *daemon;
    char *bound_address;
};

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned code, const void *body, size_t bytes) {
    struct MHD_Response *response = MHD_create_response_from_buffer(bytes, (void *)body, MHD_RESPMEM_MUST_COPY);
    if (response == NULL) {
        return MHD_NO;
    }
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            code == MHD_HTTP_OK ? "text/plain; version=0.0.4; charset=utf-8" : "text/plain");
    if (code == MHD_HTTP_UNAUTHORIZED) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    } else if (code == MHD_HTTP_METHOD_NOT_ALLOWED) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    }
    enum MHD_Result result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result refuse(struct MHD_Connection *connection, unsigned code, const char *reason) {
    return respond(connection, code, reason, strlen(reason));
}

static enum MHD_Result scrape(struct MHD_Connection *connection) {
    ts_process_metrics_update();
    ts_buffer text = {0};
    enum MHD_Result result = ts_metrics_render(&text) == TS_OK
                                 ? respond(connection, MHD_HTTP_OK, text.data, text.bytes)
                                 : refuse(connection, MHD_HTTP_INTERNAL_SERVER_ERROR, ts_error_message());
    ts_buffer_free(&text);
    return result;
}

/* It answers as soon as the headers are in, so no body is ever read, and the connection then closes. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *body,
                                  size_t *body_bytes, // NOLINT(readability-non-const-parameter): the library's type
                                  void **state) {
    (void)version, (void)body, (void)body_bytes, (void)state;
    const ts_metrics_port *port = context;
    const char *offered = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_AUTHORIZATION);
    if (ts_access_admit(port->access, offered, offered != NULL ? strlen(offered) : 0) != TS_OK) {
        return refuse(connection, MHD_HTTP_UNAUTHORIZED, ts_error_message());
    }
    if (strcmp(path, "/metrics") != 0) {
        return refuse(connection, MHD_HTTP_NOT_FOUND, "this port serves only /metrics");
    }
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
        return refuse(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "/metrics takes GET");
    }
    return scrape(connection);
}

/* Takes over the socket. */
static struct MHD_Daemon *start_daemon(ts_metrics_port *port, int listener) {
    const ts_access *access = port->access;
    bool tls = access->cert != NULL;
    struct MHD_OptionItem settings[] = {
        {MHD_OPTION_LISTEN_SOCKET, listener, NULL},
        {MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS, NULL},
        {MHD_OPTION_PER_IP_CONNECTION_LIMIT, MAX_CONNECTIONS_A_HOST, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS, NULL},
        {tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, access->cert},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, access->key},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags = MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | (tls ? MHD_USE_TLS : 0);
    return MHD_start_daemon(flags, 0, NULL, NULL, on_request, port, MHD_OPTION_ARRAY, settings, MHD_OPTION_END);
}

ts_status ts_metrics_listen(const char *address, const ts_access *access, ts_metrics_port **out) {
    size_t host_bytes;
    int listener;
    int number;
    if (ts_address_check(address, &host_bytes) != TS_OK || ts_address_listen(address, &listener, &number) != TS_OK) {
        return TS_FAIL(TS_UNAVAILABLE, "cannot serve metrics on %s: %s", address, ts_error_message());
    }
    ts_process_metrics_declare();
    ts_metrics_port *port = gpr_zalloc(sizeof *port);
    port->access = access;
    port->daemon = start_daemon(port, listener);
    if (port->daemon == NULL) {
        gpr_free(port);
        return TS_FAIL(TS_UNAVAILABLE, "cannot serve metrics on %s: the HTTP server did not start%s", address,
                       access->cert != NULL ? " with this certificate and key" : "");
    }
    gpr_asprintf(&port->bound_address, "%.*s:%d", (int)host_bytes, address, number);
    *out = port;
    return TS_OK;
}

void ts_metrics_announce(const ts_metrics_port *port) {
    if (port != NULL) {
        printf("metrics on %s\n", port->bound_address);
    }
}

void ts_metrics_close(ts_metrics_port *port) {
    if (port != NULL) {
        MHD_stop_daemon(port->daemon);
        gpr_free(port->bound_address);
        gpr_free(port);
    }
}
