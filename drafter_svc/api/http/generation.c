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
    const ts_http_visit *visit;
    ts_exchange *exchange;
    ts_http_response *response;
    ts_json_writer out;
    size_t sent_bytes; /* of `out` */
    int complete_choices;
    bool has_tokens, over;
    unsigned failure; /* an HTTP status, whose cause is the thread's error message */
} generation;

static void destroy(void *context) {
    generation *self = context;
    ts_http_response_destroy(self->response);
    ts_exchange_close(self->exchange);
    ts_buffer_free(&self->out.text);
    free(self);
}

static void put_delta(generation *self, ts_http_choice *choice, ts_output_delta delta) {
    char cause[1024]; /* a malformed tool call would replace the thread's message */
    snprintf(cause, sizeof cause, "%s", delta.failure != 0 ? ts_error_message() : "");
    self->has_tokens = self->has_tokens || delta.tokens.bytes > 0;
    self->failure = delta.failure;
    if (ts_http_choice_take(choice, delta) != TS_OK) {
        self->out.failed = true;
    } else if (delta.failure == 0 || (self->has_tokens && self->response->request->form.streams)) {
        self->visit->api->write(self->response, choice, &self->out);
    }
    choice->has_begun = true;
    ts_output_delta_free(&choice->delta);
    self->complete_choices += ts_http_choice_is_complete(choice);
    self->over = delta.failure != 0 || self->complete_choices == self->response->choice_count;
    if (delta.failure != 0) {
        ts_error_set("%s", cause);
    } else if (self->out.failed) {
        ts_error_set("the response exceeds the limit of %d bytes; ask for a stream", TS_MAX_JSON_WRITER_BYTES);
        self->failure = MHD_HTTP_BAD_REQUEST;
        self->over = true;
    } else if (self->over) {
        self->visit->api->finish(self->response, &self->out);
    }
}

/* Waits once, and writes what has come. Returns false if the client has hung up. */
static bool await_output(generation *self) {
    if (!ts_exchange_wait(self->exchange, self->visit->socket, QUIET_SECONDS)) {
        return false;
    }
    for (int i = 0; i < self->response->choice_count && !self->over; i++) {
        ts_http_choice *choice = &self->response->choices[i];
        if (choice->delta.last) {
            continue;
        }
        ts_output_delta delta = ts_exchange_take(self->exchange, i);
        if (delta.last || delta.tokens.bytes > 0) {
            put_delta(self, choice, delta);
            continue;
        }
        ts_output_delta_free(&delta);
        if (!self->response->request->form.streams) {
            break;
        }
    }
    return true;
}

static void put_failure(generation *self) {
    if (self->failure != 0) {
        self->visit->api->write_error(self->response, (ts_http_error){.status = self->failure}, &self->out);
    }
}

static bool await_events(generation *self) {
    self->out.text.bytes = self->sent_bytes = 0;
    double start = ts_clock_seconds();
    while (self->out.text.bytes == 0 && !self->out.failed) {
        if (!await_output(self)) {
            return false;
        }
        put_failure(self);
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
        ts_http_set_idle_limit(self->visit->connection, 0);
        connected = await_events(self);
        ts_http_set_idle_limit(self->visit->connection, self->visit->server->idle_seconds);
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
    setsockopt(self->visit->socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){MAX_UNSENT_BYTES}, sizeof(int));
    struct MHD_Response *response =
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, read_stream, self, destroy);
    if (response == NULL) {
        destroy(self);
        return MHD_NO;
    }
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, "text/event-stream; charset=utf-8");
    MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache");
    MHD_add_response_header(response, "X-Accel-Buffering", "no"); /* for nginx */
    return ts_http_queue(self->visit, response);
}

/* Takes over `self`. Even a stream's headers wait for its first token, so that an early failure gets its own status. */
static enum MHD_Result respond(generation *self) {
    bool streams = self->response->request->form.streams;
    while (!self->over && !(streams && self->has_tokens)) {
        if (!await_output(self)) {
            destroy(self);
            return MHD_NO;
        }
    }
    if (streams && (self->has_tokens || self->failure == 0)) {
        put_failure(self);
        return begin_stream(self);
    }
    enum MHD_Result result = self->failure != 0 ? ts_http_refuse(self->visit, (ts_http_error){.status = self->failure})
                                                : ts_http_send_json(self->visit, &self->out);
    destroy(self);
    return result;
}

enum MHD_Result ts_http_generate(const ts_http_visit *visit, ts_http_request *request) {
    generation *self = malloc(sizeof *self);
    if (self == NULL) {
        ts_http_request_free(request);
        return MHD_NO;
    }
    *self = (generation){.visit = visit};
    ts_status status = ts_exchange_open(visit->server->inbox, request, visit->request_id, &self->exchange);
    if (status == TS_OK) {
        status = ts_http_response_create(visit->server->model.text->tokenizer, ts_exchange_request(self->exchange),
                                         visit->drawn.id, &self->response);
    }
    if (status != TS_OK) {
        destroy(self);
        return ts_http_refuse(visit, (ts_http_error){.status = MHD_HTTP_SERVICE_UNAVAILABLE});
    }
    return respond(self);
}
