/* One request for a completion, from its ask to the last byte of its answer. */
#include "drafter_svc/api/http/server.h"
#include "drafter_svc/api/openai/errors.h"
#include "drafter_svc/api/openai/response.h"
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
    const ts_http_server *site;
    struct MHD_Connection *connection;
    int socket;
    ts_exchange *exchange;
    ts_http_response answer;
    ts_json_writer out;
    size_t sent_bytes; /* of `out` */
    bool over;
} generation;

static void destroy(void *context) {
    generation *self = context;
    ts_http_response_close(&self->answer);
    ts_exchange_close(self->exchange);
    ts_buffer_free(&self->out.text);
    free(self);
}

/* Returns false if the client has hung up. Otherwise the caller frees the news, which may be empty. */
static bool await_news(generation *self, ts_output_delta *news) {
    if (!ts_exchange_wait(self->exchange, self->socket, QUIET_SECONDS)) {
        return false;
    }
    *news = ts_exchange_take(self->exchange);
    return true;
}

/* Frees the news. */
static void put_news(generation *self, ts_output_delta *news) {
    char cause[1024]; /* a malformed tool call would replace the thread's message */
    snprintf(cause, sizeof cause, "%s", news->failure != 0 ? ts_error_message() : "");
    ts_http_response_put(&self->answer, news, &self->out);
    if (news->failure != 0) {
        ts_error_set("%s", cause);
        ts_json_put(&self->out, "data: ");
        ts_http_error_put(&self->out, (ts_http_error){.status = news->failure});
        ts_json_put(&self->out, "\n\n");
    }
    self->over = news->last;
    ts_output_delta_free(news);
}

static bool await_events(generation *self) {
    self->out.text.bytes = self->sent_bytes = 0;
    double start = ts_clock_seconds();
    while (self->out.text.bytes == 0 && !self->out.failed) {
        ts_output_delta news;
        if (!await_news(self, &news)) {
            return false;
        }
        put_news(self, &news);
        if (self->out.text.bytes == 0 && ts_clock_seconds() >= start + QUIET_SECONDS) {
            ts_json_put(&self->out, ": working\n\n");
        }
    }
    return true;
}

/* The library calls it only once the socket has taken the last block, so a client that stops reading leaves the news in
 * the exchange, where it counts as backlog. */
static ssize_t read_stream(void *context, uint64_t position, char *block, size_t capacity) {
    (void)position;
    generation *self = context;
    bool connected = true;
    if (self->sent_bytes == self->out.text.bytes && !self->over) {
        ts_http_set_idle_limit(self->connection, 0);
        connected = await_events(self);
        ts_http_set_idle_limit(self->connection, self->site->idle_seconds);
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
    ts_output_delta news = {0};
    while (!news.last && news.tokens.bytes == 0) {
        ts_output_delta_free(&news);
        if (!await_news(self, &news)) {
            destroy(self);
            return MHD_NO;
        }
    }
    bool streams = self->answer.ask->form.streams;
    enum MHD_Result result;
    if (news.failure != 0 && (!streams || news.tokens.bytes == 0)) {
        result = ts_http_refuse(self->connection, (ts_http_error){.status = news.failure});
        ts_output_delta_free(&news);
    } else {
        put_news(self, &news);
        if (streams) {
            return begin_stream(self);
        }
        result = ts_http_send_json(self->connection, &self->out);
    }
    destroy(self);
    return result;
}

enum MHD_Result ts_http_generate(ts_http_server *site, struct MHD_Connection *connection, ts_http_request *ask,
                                 uint64_t id) {
    generation *self = malloc(sizeof *self);
    if (self == NULL) {
        ts_http_request_free(ask);
        return MHD_NO;
    }
    int socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    *self = (generation){.site = site, .connection = connection, .socket = socket};
    ts_status status = ts_exchange_open(site->inbox, ask, &self->exchange);
    if (status == TS_OK) {
        status = ts_http_response_open(&self->answer, site->model, ts_exchange_ask(self->exchange), id);
    }
    if (status != TS_OK) {
        destroy(self);
        return ts_http_refuse(connection, (ts_http_error){.status = MHD_HTTP_SERVICE_UNAVAILABLE});
    }
    return respond(self);
}
