#include "drafter_svc/api/http/exchange.h"

#include "common/rpc/codes.h"
#include "common/rpc/waker.h"
#include "drafter_svc/metrics.h"

#include <errno.h>
#include <microhttpd.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define SHUTTING_DOWN "the drafter is shutting down"

enum {
    /* Taking more output than this may have let a paused request go on, which an idle scheduler would not notice. */
    NOTABLE_BACKLOG_BYTES = 4 << 10
};

struct ts_inbox {
    ts_scheduler *scheduler;
    ts_waker *waker;
    atomic_int refusals;
    pthread_mutex_t lock; /* guards what follows */
    ts_exchange *first, **end;
    bool closed;
};

struct ts_exchange {
    ts_exchange *next; /* in the inbox */
    ts_inbox *inbox;
    ts_http_request request;
    int bell;          /* an eventfd, which the connection waits on */
    atomic_int owners; /* the connection, and the scheduler's side until the request is over */
    atomic_bool gone;  /* the connection has closed it, or its output did not fit in memory */
    atomic_size_t backlog;
    pthread_mutex_t lock; /* guards what follows */
    ts_output_delta delta;
    bool lost_delta;
    char message[1024];
};

static void release(ts_exchange *exchange) {
    if (--exchange->owners == 0) {
        close(exchange->bell);
        pthread_mutex_destroy(&exchange->lock);
        ts_output_delta_free(&exchange->delta);
        ts_http_request_free(&exchange->request);
        free(exchange);
    }
}

/* The scheduler's side. */

static ts_status add_delta(ts_output_delta *delta, const ts_generate_response *response) {
    size_t count = response->token_count;
    size_t top_count = count * response->top_count;
    delta->stopped = response->finish.stopped;
    delta->completion_tokens = response->finish.completion_tokens;
    delta->cached_tokens = response->finish.cached_tokens;
    TS_TRY(ts_buffer_append(&delta->top_tokens, response->top_token_ids, top_count * sizeof(int32_t)));
    TS_TRY(ts_buffer_append(&delta->top_logprobs, response->top_logprobs, top_count * sizeof(float)));
    TS_TRY(ts_buffer_append(&delta->logprobs, response->logprobs, count * sizeof(float)));
    TS_TRY(ts_buffer_append(&delta->tokens, response->token_ids, count * sizeof(int32_t)));
    return ts_buffer_append(&delta->text, response->text.data, response->text.bytes);
}

static void send_delta(void *client, const ts_generate_response *response) {
    ts_exchange *exchange = client;
    ts_output_delta *delta = &exchange->delta;
    bool streams = exchange->request.form.streams;
    pthread_mutex_lock(&exchange->lock);
    if (add_delta(delta, response) != TS_OK) {
        ts_output_delta_free(delta);
        exchange->gone = exchange->lost_delta = true;
    }
    exchange->backlog = streams ? 2 * (delta->tokens.bytes + delta->top_tokens.bytes) + delta->text.bytes : 0;
    pthread_mutex_unlock(&exchange->lock);
    if (streams && !response->finished) {
        eventfd_write(exchange->bell, 1);
    }
}

static size_t backlog(void *client) {
    return ((ts_exchange *)client)->backlog;
}

static bool has_gone(void *client) {
    return ((ts_exchange *)client)->gone;
}

/* `failure` is an HTTP status, or 0. */
static void end_with(ts_exchange *exchange, unsigned failure) {
    pthread_mutex_lock(&exchange->lock);
    exchange->delta.last = true;
    exchange->delta.failure = exchange->lost_delta ? MHD_HTTP_INTERNAL_SERVER_ERROR : failure;
    snprintf(exchange->message, sizeof exchange->message, "%s",
             exchange->lost_delta ? "out of memory for the answer" : ts_error_message());
    pthread_mutex_unlock(&exchange->lock);
    eventfd_write(exchange->bell, 1);
    release(exchange);
}

static void finish(void *client, ts_status status) {
    end_with(client, status == TS_OK ? 0 : ts_status_to_http(status));
}

static ts_status receive(void *client, const ts_generate_request **input) {
    *input = &((ts_exchange *)client)->request.generate;
    return TS_OK;
}

static const ts_client_kind HTTP_CLIENT = {receive, NULL, send_delta, backlog, has_gone, finish, finish};

static void submit(ts_scheduler *scheduler, ts_exchange *exchange) {
    ts_status status = ts_scheduler_submit(scheduler, &HTTP_CLIENT, exchange);
    if (status != TS_OK) {
        end_with(exchange, status == TS_EXHAUSTED ? MHD_HTTP_TOO_MANY_REQUESTS : ts_status_to_http(status));
    }
}

static void empty_inbox(ts_inbox *inbox, bool closing) {
    pthread_mutex_lock(&inbox->lock);
    ts_exchange *next = inbox->first;
    inbox->first = NULL;
    inbox->end = &inbox->first;
    inbox->closed = inbox->closed || closing;
    pthread_mutex_unlock(&inbox->lock);
    while (next != NULL) {
        ts_exchange *exchange = next;
        next = exchange->next;
        if (closing) {
            finish(exchange, TS_FAIL(TS_UNAVAILABLE, SHUTTING_DOWN));
        } else {
            submit(inbox->scheduler, exchange);
        }
    }
    ts_metric_add(ts_metrics()->refused, atomic_exchange(&inbox->refusals, 0));
}

static void on_wake(void *inbox) {
    empty_inbox(inbox, false);
}

ts_status ts_inbox_create(ts_loop *loop, ts_scheduler *scheduler, ts_inbox **out) {
    ts_inbox *inbox = *out = calloc(1, sizeof *inbox);
    if (inbox == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    inbox->scheduler = scheduler;
    inbox->waker = ts_waker_create(loop, on_wake, inbox);
    inbox->end = &inbox->first;
    pthread_mutex_init(&inbox->lock, NULL);
    return TS_OK;
}

void ts_inbox_close(ts_inbox *inbox) {
    empty_inbox(inbox, true);
}

void ts_inbox_destroy(ts_inbox *inbox) {
    if (inbox != NULL) {
        ts_waker_destroy(inbox->waker);
        pthread_mutex_destroy(&inbox->lock);
        free(inbox);
    }
}

/* A connection's side. */

void ts_inbox_count_refusal(ts_inbox *inbox) {
    inbox->refusals++;
    ts_waker_ring(inbox->waker);
}

static void post(ts_inbox *inbox, ts_exchange *exchange) {
    pthread_mutex_lock(&inbox->lock);
    bool closed = inbox->closed;
    if (!closed) {
        *inbox->end = exchange;
        inbox->end = &exchange->next;
    }
    pthread_mutex_unlock(&inbox->lock);
    if (closed) {
        finish(exchange, TS_FAIL(TS_UNAVAILABLE, SHUTTING_DOWN));
    } else {
        ts_waker_ring(inbox->waker);
    }
}

ts_status ts_exchange_open(ts_inbox *inbox, ts_http_request *request, ts_exchange **out) {
    *out = NULL;
    ts_exchange *exchange = malloc(sizeof *exchange);
    int bell = exchange != NULL ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : -1;
    if (bell < 0) {
        ts_error_set("cannot take another request: %s", strerror(errno));
        free(exchange);
        ts_http_request_free(request);
        return TS_UNAVAILABLE;
    }
    *exchange = (ts_exchange){.inbox = inbox, .request = *request, .bell = bell, .owners = 2};
    pthread_mutex_init(&exchange->lock, NULL);
    *out = exchange;
    post(inbox, exchange);
    return TS_OK;
}

void ts_exchange_close(ts_exchange *exchange) {
    if (exchange == NULL) {
        return;
    }
    exchange->gone = true;
    if (exchange->owners > 1) {
        ts_waker_ring(exchange->inbox->waker);
    }
    release(exchange);
}

const ts_http_request *ts_exchange_request(const ts_exchange *exchange) {
    return &exchange->request;
}

bool ts_exchange_wait(ts_exchange *exchange, int socket, int seconds) {
    struct pollfd watched[] = {{.fd = exchange->bell, .events = POLLIN}, {.fd = socket, .events = POLLRDHUP}};
    poll(watched, 2, 1000 * seconds);
    eventfd_read(exchange->bell, &(eventfd_t){0});
    return watched[1].revents == 0;
}

ts_output_delta ts_exchange_take(ts_exchange *exchange) {
    ts_output_delta delta = {0};
    size_t taken = 0;
    pthread_mutex_lock(&exchange->lock);
    if (exchange->request.form.streams || exchange->delta.last) {
        delta = exchange->delta;
        exchange->delta = (ts_output_delta){.stopped = delta.stopped,
                                            .completion_tokens = delta.completion_tokens,
                                            .cached_tokens = delta.cached_tokens};
        taken = atomic_exchange(&exchange->backlog, 0);
    }
    if (delta.failure != 0) {
        ts_error_set("%s", exchange->message);
    }
    pthread_mutex_unlock(&exchange->lock);
    if (taken > NOTABLE_BACKLOG_BYTES) {
        ts_waker_ring(exchange->inbox->waker);
    }
    return delta;
}
