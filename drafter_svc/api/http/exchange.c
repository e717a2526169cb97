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

/* One choice, which is the scheduler's client. */
typedef struct lane {
    ts_exchange *exchange;
    ts_generate_request generate;
    /* The first choice of the same prompt. The others wait for its first token, and then find the prompt cached. */
    const struct lane *leader;
    bool has_begun; /* the scheduler's side's */
    atomic_size_t backlog;
    ts_output_delta delta; /* under the exchange's lock */
} lane;

struct ts_exchange {
    ts_exchange *next; /* in the inbox */
    ts_inbox *inbox;
    ts_http_request request;
    char id[TS_MAX_REQUEST_ID_BYTES + 1];
    int bell;             /* an eventfd, which the connection waits on */
    atomic_int owners;    /* the connection, and each choice until it is over */
    atomic_bool gone;     /* the connection has closed it, or a choice has failed */
    pthread_mutex_t lock; /* guards the failure and the lanes' output */
    unsigned failure;     /* the first, as an HTTP status */
    char message[1024];
    int lane_count;
    lane lanes[];
};

static void release(ts_exchange *exchange) {
    if (--exchange->owners == 0) {
        close(exchange->bell);
        pthread_mutex_destroy(&exchange->lock);
        for (int i = 0; i < exchange->lane_count; i++) {
            ts_output_delta_free(&exchange->lanes[i].delta);
        }
        ts_http_request_free(&exchange->request);
        free(exchange);
    }
}

/* The scheduler's side. */

/* The lock is held. */
static void note_failure(ts_exchange *exchange, unsigned failure, const char *message) {
    if (exchange->failure == 0) {
        exchange->failure = failure;
        snprintf(exchange->message, sizeof exchange->message, "%s", message);
        exchange->gone = true;
    }
}

static ts_status add_scores(ts_token_scores *scores, size_t count, size_t top_count, const float *logprobs,
                            const int32_t *top_tokens, const float *top_logprobs) {
    TS_TRY(ts_buffer_append(&scores->top_tokens, top_tokens, count * top_count * sizeof(int32_t)));
    TS_TRY(ts_buffer_append(&scores->top_logprobs, top_logprobs, count * top_count * sizeof(float)));
    return ts_buffer_append(&scores->logprobs, logprobs, count * sizeof(float));
}

static ts_status add_delta(ts_output_delta *delta, const ts_generate_response *response) {
    size_t count = response->token_count;
    const ts_generate_finish *finish = &response->finish;
    delta->finish =
        (ts_output_finish){finish->stopped, finish->stop_string, finish->completion_tokens, finish->cached_tokens};
    TS_TRY(add_scores(&delta->scores, count, response->top_count, response->logprobs, response->top_token_ids,
                      response->top_logprobs));
    TS_TRY(add_scores(&delta->prompt_scores, response->prompt_logprob_count, response->top_count,
                      response->prompt_logprobs, response->prompt_top_token_ids, response->prompt_top_logprobs));
    TS_TRY(ts_buffer_append(&delta->tokens, response->token_ids, count * sizeof(int32_t)));
    return ts_buffer_append(&delta->text, response->text.data, response->text.bytes);
}

static void send_delta(void *client, const ts_generate_response *response) {
    lane *self = client;
    ts_exchange *exchange = self->exchange;
    ts_output_delta *delta = &self->delta;
    bool streams = exchange->request.form.streams;
    self->has_begun = true;
    pthread_mutex_lock(&exchange->lock);
    if (add_delta(delta, response) != TS_OK) {
        ts_output_delta_free(delta);
        note_failure(exchange, MHD_HTTP_INTERNAL_SERVER_ERROR, "out of memory for the answer");
    }
    self->backlog = streams ? 2 * (delta->tokens.bytes + delta->scores.top_tokens.bytes) + delta->text.bytes : 0;
    pthread_mutex_unlock(&exchange->lock);
    if (streams && !response->finished) {
        eventfd_write(exchange->bell, 1);
    }
}

static size_t backlog(void *client) {
    return ((lane *)client)->backlog;
}

static bool has_gone(void *client) {
    return ((lane *)client)->exchange->gone;
}

/* `failure` is an HTTP status, or 0. */
static void end_with(lane *self, unsigned failure) {
    ts_exchange *exchange = self->exchange;
    self->has_begun = true;
    pthread_mutex_lock(&exchange->lock);
    self->delta.last = true;
    if (failure != 0) {
        note_failure(exchange, failure, ts_error_message());
    }
    pthread_mutex_unlock(&exchange->lock);
    eventfd_write(exchange->bell, 1);
    release(exchange);
}

static void finish(void *client, ts_status status) {
    end_with(client, status == TS_OK ? 0 : ts_status_to_http(status));
}

static ts_status receive(void *client, const ts_generate_request **input) {
    const lane *self = client;
    *input = self->leader == self || self->leader->has_begun ? &self->generate : NULL;
    return TS_OK;
}

static const ts_client_kind HTTP_CLIENT = {receive, NULL, send_delta, backlog, has_gone, finish, finish};

/* Submits the choices until one is refused, or ends them all if there is no scheduler. The last to end may free the
 * exchange. */
static void submit(ts_scheduler *scheduler, ts_exchange *exchange) {
    ts_status status = scheduler != NULL ? TS_OK : TS_FAIL(TS_UNAVAILABLE, SHUTTING_DOWN);
    for (lane *each = exchange->lanes, *end = each + exchange->lane_count; each < end; each++) {
        status = status == TS_OK ? ts_scheduler_submit(scheduler, &HTTP_CLIENT, each) : status;
        if (status != TS_OK) {
            end_with(each, status == TS_EXHAUSTED ? MHD_HTTP_TOO_MANY_REQUESTS : ts_status_to_http(status));
        }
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
        submit(closing ? NULL : inbox->scheduler, exchange);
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
        submit(NULL, exchange);
    } else {
        ts_waker_ring(inbox->waker);
    }
}

ts_status ts_exchange_open(ts_inbox *inbox, ts_http_request *request, const char *id, ts_exchange **out) {
    *out = NULL;
    int count = ts_http_request_choices(request);
    ts_exchange *exchange = malloc(sizeof *exchange + count * sizeof *exchange->lanes);
    int bell = exchange != NULL ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : -1;
    if (bell < 0) {
        ts_error_set("cannot take another request: %s", strerror(errno));
        free(exchange);
        ts_http_request_free(request);
        return TS_UNAVAILABLE;
    }
    *exchange =
        (ts_exchange){.inbox = inbox, .request = *request, .bell = bell, .owners = 1 + count, .lane_count = count};
    snprintf(exchange->id, sizeof exchange->id, "%s", id);
    exchange->request.generate.request_id = ts_rpc_text_of(exchange->id);
    for (int i = 0; i < count; i++) {
        exchange->lanes[i] = (lane){.exchange = exchange,
                                    .generate = ts_http_request_for_choice(&exchange->request, i),
                                    .leader = &exchange->lanes[i - i % request->choices_a_prompt]};
    }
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

ts_output_delta ts_exchange_take(ts_exchange *exchange, int choice) {
    lane *from = &exchange->lanes[choice];
    ts_output_delta delta = {0};
    size_t taken = 0;
    pthread_mutex_lock(&exchange->lock);
    if (exchange->request.form.streams || from->delta.last) {
        delta = from->delta;
        from->delta = (ts_output_delta){.finish = delta.finish};
        taken = atomic_exchange(&from->backlog, 0);
    }
    if (exchange->failure != 0) {
        delta.last = true;
        delta.failure = exchange->failure;
        ts_error_set("%s", exchange->message);
    }
    pthread_mutex_unlock(&exchange->lock);
    if (taken > NOTABLE_BACKLOG_BYTES) {
        ts_waker_ring(exchange->inbox->waker);
    }
    return delta;
}
