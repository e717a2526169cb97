/* Streams one generation as server-sent events, or sends it whole, on the thread of its connection. */
#include "drafter_svc/api/http/replies.h"
#include "drafter_svc/api/http/server.h"
#include "kernels/base/clock.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

enum {
    QUIET_SECONDS = 10, /* after which a stream gets a comment, so that proxies and clients do not give it up */
    BLOCK_BYTES = 16 << 10,
    MAX_UNSENT_BYTES =
        64 << 10, /* in the kernel, which would otherwise take megabytes for a client that does not read */
};

typedef struct generation {
    const ts_http_server *server;
    struct MHD_Connection *connection;
    int socket;
    ts_exchange *exchange;
    const ts_http_api *api;
    void *response; /* the API's own */
    ts_json_writer out;
    size_t sent_bytes; /* of `out` */
    bool over;
} generation;

static void destroy(void *context) {
    generation *self = context;
    self->api->close(self->response);
    ts_exchange_close(self->exchange);
    ts_buffer_free(&self->out.text);
    free(self);
}

/* Returns false if the client has hung up. Otherwise the caller frees the output, which may be empty. */
static bool await_delta(generation *self, ts_output_delta *delta) {
    if (!ts_exchange_wait(self->exchange, self->socket, QUIET_SECONDS)) {
        return false;
    }
    *delta = ts_exchange_take(self->exchange);
    return true;
}

/* Frees the output. */
static void put_delta(generation *self, ts_output_delta *delta) {
    char cause[1024]; /* a malformed tool call would replace the thread's message */
    snprintf(cause, sizeof cause, "%s", delta->failure != 0 ? ts_error_message() : "");
    self->api->write(self->response, delta, &self->out);
    if (delta->failure != 0) {
        ts_error_set("%s", cause);
        self->api->write_error(&self->out, (ts_http_error){.status = delta->failure}, true);
    }
    self->over = delta->last;
    ts_output_delta_free(delta);
}

static bool await_events(generation *self) {
    self->out.text.bytes = self->sent_bytes = 0;
    double start = ts_clock_seconds();
    while (self->out.text.bytes == 0 && !self->out.failed) {
        ts_output_delta delta;
        if (!await_delta(self, &delta)) {
            return false;
        }
        put_delta(self, &delta);
        if (self->out.text.bytes == 0 && ts_clock_seconds() >= start + QUIET_SECONDS) {
            ts_json_put(&self->out, ": working\n\n");
        }
    }
    return true;
}

/* The library calls it only once the socket has taken the last block, so a client that stops reading leaves the output
 * in the exchange, where it counts as backlog. */
static ssize_t read_stream(void *context, uint64_t position, char *block, size_t capacity) {
    (void)position;
    generation *self = context;
    bool connected = true;
    if (self->sent_bytes == self->out.text.bytes && !self->over) {
        ts_http_set_idle_limit(self->connection, 0);
        connected = await_events(self);
        ts_http_set_idle_limit(self->connection, self->server->idle_seconds);
    }
    if (!connected || self->out.failed) {
        return MHD_CONTENT_READER_END_WITH_ERROR;
    }
    size_t left = self->out.text.bytes - self->sent_bytes;
    size_t bytes = left < capacity ? left : capacity;
    memcpy(block, (const char *)self->out.text.data + self->sent_bytes, bytes);
    self->sent_bytes += bytes;
    return bytes > 0 ? (ssize_t)bytes : MHD_CONTENT_READER_END_OF_STREAM;
}

/* Takes over `self`. */
static enum MHD_Result begin_stream(generation *self) {
    setsockopt(self->socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){MAX_UNSENT_BYTES}, sizeof(int));
    struct MHD_Response *response =
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, read_stream, self, destroy);
    if (response == NULL) {
        destroy(self);
        return MHD_NO;
    }
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, "text/event-stream; charset=utf-8");
    MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache");
    MHD_add_response_header(response, "X-Accel-Buffering", "no"); /* for nginx */
    enum MHD_Result result = MHD_queue_response(self->connection, MHD_HTTP_OK, response);
    MHD_destroy_response(response);
    return result;
}

/* Takes over `self`. Even a stream's headers wait for its first token, so that an early failure gets its own status. */
static enum MHD_Result respond(generation *self) {
    ts_output_delta delta = {0};
    while (!delta.last && delta.tokens.bytes == 0) {
        ts_output_delta_free(&delta);
        if (!await_delta(self, &delta)) {
            destroy(self);
            return MHD_NO;
        }
    }
    bool streams = ts_exchange_request(self->exchange)->form.streams;
    enum MHD_Result result;
    if (delta.failure != 0 && (!streams || delta.tokens.bytes == 0)) {
        result = ts_http_refuse(self->connection, self->api, (ts_http_error){.status = delta.failure});
        ts_output_delta_free(&delta);
    } else {
        put_delta(self, &delta);
        if (streams) {
            return begin_stream(self);
        }
        result = ts_http_send_json(self->connection, &self->out);
    }
    destroy(self);
    return result;
}

enum MHD_Result ts_http_generate(ts_http_server *server, struct MHD_Connection *connection, const ts_http_api *api,
                                 ts_http_request *request, uint64_t id) {
    generation *self = malloc(sizeof *self);
    if (self == NULL) {
        ts_http_request_free(request);
        return MHD_NO;
    }
    int socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    *self = (generation){.server = server, .connection = connection, .socket = socket, .api = api};
    ts_status status = ts_exchange_open(server->inbox, request, &self->exchange);
    if (status == TS_OK) {
        status = api->open(server->model, ts_exchange_request(self->exchange), id, &self->response);
    }
    if (status != TS_OK) {
        destroy(self);
        return ts_http_refuse(connection, api, (ts_http_error){.status = MHD_HTTP_SERVICE_UNAVAILABLE});
    }
    return respond(self);
}
