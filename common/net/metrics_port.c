#include "common/net/metrics_port.h"

#include "common/base/lifetime.h"
#include "common/metrics/metrics.h"
#include "common/metrics/process.h"
#include "common/net/http_listener.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_CONNECTIONS = 24,
    IDLE_SECONDS = 10,
};

struct ts_metrics_port {
    const ts_access *access;
    ts_http_listener listener;
    bool is_guests;
};

static enum MHD_Result refuse(struct MHD_Connection *connection, unsigned code, const char *reason) {
    return ts_http_respond_with_text(connection, code, "text/plain", reason, strlen(reason));
}

ts_status ts_metrics_scrape(bool of_guest, ts_buffer *out) {
    ts_process_metrics_update();
    return ts_metrics_render(of_guest, out);
}

static enum MHD_Result scrape(const ts_metrics_port *port, struct MHD_Connection *connection) {
    ts_buffer text = {0};
    enum MHD_Result result =
        ts_metrics_scrape(port->is_guests, &text) == TS_OK
            ? ts_http_respond_with_text(connection, MHD_HTTP_OK, TS_METRICS_CONTENT_TYPE, text.data, text.bytes)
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
    if (ts_http_admit(port->access, connection) != TS_OK) {
        return refuse(connection, MHD_HTTP_UNAUTHORIZED, ts_error_message());
    }
    if (strcmp(path, "/metrics") != 0) {
        return refuse(connection, MHD_HTTP_NOT_FOUND, "this port serves only /metrics");
    }
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
        return refuse(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "/metrics takes GET");
    }
    return scrape(port, connection);
}

ts_status ts_metrics_listen(const char *address, const ts_access *access, ts_metrics_port **out) {
    ts_process_metrics_declare();
    ts_metrics_port *port = calloc(1, sizeof *port);
    if (port == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    port->access = access;
    port->is_guests = ts_lifetime_is_guest();
    ts_http_handlers handlers = {.name = "metrics",
                                 .connections = MAX_CONNECTIONS,
                                 .idle_seconds = IDLE_SECONDS,
                                 .on_request = on_request,
                                 .context = port};
    if (ts_http_listener_bind(address, &port->listener) != TS_OK ||
        ts_http_listener_start(&port->listener, access, &handlers) != TS_OK) {
        ts_metrics_close(port);
        return TS_FAIL(TS_UNAVAILABLE, "cannot serve metrics on %s: %s", address, ts_error_message());
    }
    *out = port;
    return TS_OK;
}

void ts_metrics_announce(const ts_metrics_port *port) {
    if (port != NULL) {
        printf("metrics on %s\n", port->listener.address);
    }
}

void ts_metrics_close(ts_metrics_port *port) {
    if (port != NULL) {
        ts_http_listener_close(&port->listener);
        free(port);
    }
}
