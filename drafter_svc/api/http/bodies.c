/* Bodies take turns to be read, so that they leave the scheduler a core, and their trees a bounded share of memory.
 * Each size has turns of its own, so that none waits for a much larger one. */
#include "drafter_svc/api/fields/reader.h"
#include "drafter_svc/api/http/server.h"
#include "drafter_svc/api/prompt.h"

#include <malloc.h>
#include <poll.h>
#include <sys/mman.h>

static const struct {
    size_t max_bytes;
    unsigned turns;
} CLASSES[TS_BODY_CLASSES] = {{TS_LARGE_REQUEST_BYTES, 8}, {1 << 20, 2}, {SIZE_MAX, 1}};

enum {
    /* A tree is many small blocks, which the allocator would keep for a thread that may never want them again. */
    TRIMMED_BYTES = 256 << 10
};

/* A large body gets pages of its own, for the same reason. Only those that it fills take memory. */
ts_status ts_http_body_append(ts_http_body *body, const char *piece, size_t bytes) {
    if (body->mapped == NULL && body->bytes + bytes > TRIMMED_BYTES) {
        char *pages =
            mmap(NULL, TS_MAX_BODY_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (pages == MAP_FAILED) {
            return TS_FAIL(TS_EXHAUSTED, "out of memory for a body");
        }
        madvise(pages, TS_MAX_BODY_BYTES, MADV_NOHUGEPAGE);
        body->mapped = body->bytes > 0 ? memcpy(pages, body->small.data, body->bytes) : pages;
        ts_buffer_free(&body->small);
    }
    if (body->mapped != NULL) {
        memcpy(body->mapped + body->bytes, piece, bytes);
    } else {
        TS_TRY(ts_buffer_append(&body->small, piece, bytes));
    }
    body->bytes += bytes;
    return TS_OK;
}

void ts_http_body_free(ts_http_body *body) {
    if (body->mapped != NULL) {
        munmap(body->mapped, TS_MAX_BODY_BYTES);
    }
    ts_buffer_free(&body->small);
    *body = (ts_http_body){0};
}

void ts_http_readers_init(ts_http_server *server) {
    for (int i = 0; i < TS_BODY_CLASSES; i++) {
        sem_init(&server->readers[i], 0, CLASSES[i].turns);
    }
}

void ts_http_readers_destroy(ts_http_server *server) {
    for (int i = 0; i < TS_BODY_CLASSES; i++) {
        sem_destroy(&server->readers[i]);
    }
}

static bool has_gone(void *context) {
    const ts_http_visit *visit = context;
    return visit->server->closing || poll(&(struct pollfd){.fd = visit->socket, .events = POLLRDHUP}, 1, 0) > 0;
}

ts_status ts_http_read_body(const ts_http_visit *visit, const ts_http_body *body, ts_http_request *out) {
    ts_http_server *server = visit->server;
    int size = 0;
    while (body->bytes > CLASSES[size].max_bytes) {
        size++;
    }
    while (sem_wait(&server->readers[size]) != 0) {
    }
    ts_http_input input = {.served = &server->model,
                           .body = {body->mapped != NULL ? body->mapped
                                    : body->bytes > 0    ? body->small.data
                                                         : "",
                                    body->bytes},
                           .default_seed = visit->drawn.seed,
                           .context = server->context,
                           .has_gone = has_gone,
                           .client = (void *)visit};
    *out = (ts_http_request){0};
    ts_status status = has_gone(input.client) ? TS_FAIL(TS_CANCELLED, "the client has gone")
                                              : ts_http_request_read(visit->api, &input, out);
    if (body->bytes > TRIMMED_BYTES) {
        malloc_trim(0);
    }
    sem_post(&server->readers[size]);
    /* A slow grammar holds up no other body, but while it waits its text counts as one. */
    size_t grammar_bytes = out->grammar_text.bytes;
    server->body_bytes += grammar_bytes;
    status = status == TS_OK ? ts_http_request_compile(out, server->model.text->grammars) : status;
    server->body_bytes -= grammar_bytes;
    return server->closing ? TS_FAIL(TS_UNAVAILABLE, "the drafter is shutting down") : status;
}
