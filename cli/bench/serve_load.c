#include "cli/bench/serve_load.h"

#include "cli/process.h"
#include "common/rpc/messages/generate_client.h"
#include "common/rpc/messages/generate_codec.h"
#include "kernels/base/clock.h"

#include <math.h>
#include <stdlib.h>

static const double WATCH_SECONDS = 0.1;

/* One of the concurrent streams, and its request in hand. */
typedef struct user {
    ts_stream *stream; /* NULL once no request is left for it */
    double last_time;  /* of its latest tokens, in this request or an earlier one; or of the run's start */
    bool served;       /* it has had a token */

    int index, max_tokens;
    double start_time;
    size_t tokens;
    bool finished;
    /* The messages after the request's first that fell in the timed span: their tokens, and the waits for them. */
    size_t timed_tokens;
    double timed_seconds;
} user;

typedef struct run {
    const ts_load_client *client;
    const ts_load *load;
    user *users; /* [concurrency] */
    long started;
    int unserved;
    double next_watch;
    double opens, closes; /* the timed span; each is infinite until it is known */

    double tokens, messages;
    ts_buffer first_token_seconds, per_token_seconds; /* of double */
    int requests;
    double rounds, accepted, nodes, prompt_tokens, cached_tokens;
} run;

static bool is_held(const run *self) {
    return self->load->requests == 0;
}

static void start_request(run *self, user *sender, int max_tokens) {
    const ts_load_client *client = self->client;
    *sender = (user){.last_time = sender->last_time,
                     .served = sender->served,
                     .index = (int)(self->started++ % client->workload->count),
                     .max_tokens = max_tokens};
    ts_generate_request request = ts_workload_request(client->workload, sender->index, self->load->budget, max_tokens);
    sender->start_time = ts_clock_seconds();
    sender->stream = ts_connection_call(client->connection, TS_GENERATE_METHOD);
    ts_generate_request_send(sender->stream, &request);
    ts_stream_end_output(sender->stream);
}

static bool is_timed(const run *self, double time) {
    return time >= self->opens && time <= self->closes;
}

/* A batch's tokens arrive together, so whole messages would make a short span's count depend on where its ends fall.
 * Instead a message's tokens are spread over the wait for it, and the part inside the span counts. */
static double timed_part(const run *self, double from, double to) {
    if (from >= self->opens && to <= self->closes) {
        return 1;
    }
    double inside = fmin(to, self->closes) - fmax(from, self->opens);
    return inside > 0 ? inside / (to - from) : 0;
}

static ts_status count_tokens(run *self, user *receiver, size_t count, double now) {
    self->tokens += (double)count * timed_part(self, receiver->last_time, now);
    self->messages += is_timed(self, now);
    if (is_timed(self, now) && receiver->tokens == 0) {
        double seconds = now - receiver->start_time;
        TS_TRY(ts_buffer_append(&self->first_token_seconds, &seconds, sizeof seconds));
    } else if (is_timed(self, now)) {
        receiver->timed_tokens += count;
        receiver->timed_seconds += now - receiver->last_time;
    }
    receiver->tokens += count;
    receiver->last_time = now;
    if (!receiver->served && --self->unserved == 0 && is_held(self)) {
        self->opens = now + self->load->warm_up_seconds;
        self->closes = self->opens + self->load->seconds;
    }
    receiver->served = true;
    return TS_OK;
}

static void count_finish(run *self, const ts_generate_finish *finish) {
    self->requests++;
    self->rounds += (double)finish->rounds;
    for (size_t i = 0; i < finish->rounds; i++) {
        self->accepted += finish->accept_lengths[i];
    }
    self->nodes += finish->draft_nodes;
    self->prompt_tokens += finish->prompt_tokens;
    self->cached_tokens += finish->cached_tokens;
}

static ts_status take_message(run *self, user *receiver, ts_packet *packet) {
    double now = ts_clock_seconds();
    ts_generate_response response;
    TS_TRY(ts_generate_response_read(packet, &response));
    TS_TRY(ts_workload_check(self->client->workload, receiver->index, self->load->budget, receiver->tokens, &response));
    TS_TRY(response.token_count > 0 ? count_tokens(self, receiver, response.token_count, now) : TS_OK);
    receiver->finished = response.finished;
    if (response.finished && is_timed(self, now)) {
        count_finish(self, &response.finish);
    }
    return TS_OK;
}

static ts_status check_ending(const run *self, const user *receiver) {
    TS_TRY(ts_generate_outcome(receiver->stream, self->client->address, receiver->finished));
    if (receiver->tokens != (size_t)receiver->max_tokens) {
        return TS_FAIL(TS_EXHAUSTED, "it ended after %zu tokens instead of %d; the model's context may be too short",
                       receiver->tokens, receiver->max_tokens);
    }
    return TS_OK;
}

/* Cancels the request if it is still open. */
static ts_status leave_request(run *self, user *sender) {
    ts_stream_abort(sender->stream, TS_CANCELLED);
    sender->stream = NULL;
    if (sender->timed_tokens == 0) {
        return TS_OK;
    }
    double seconds = sender->timed_seconds / (double)sender->timed_tokens;
    return ts_buffer_append(&self->per_token_seconds, &seconds, sizeof seconds);
}

static ts_status attend(run *self, user *receiver) {
    ts_packet *packet = ts_stream_take(receiver->stream);
    if (packet != NULL) {
        ts_status status = take_message(self, receiver, packet);
        ts_packet_destroy(packet);
        return status;
    }
    if (ts_stream_ended(receiver->stream)) {
        TS_TRY(check_ending(self, receiver));
        TS_TRY(leave_request(self, receiver));
        if (is_held(self) || self->started < self->load->requests) {
            start_request(self, receiver, self->load->max_tokens);
        }
    }
    return TS_OK;
}

static ts_status take_turn(run *self, bool *done) {
    if (ts_process_signal != 0) {
        return TS_FAIL(TS_CANCELLED, "interrupted");
    }
    /* A drafter whose verifier has died would keep the requests waiting for another. */
    if (self->client->own != NULL && ts_clock_seconds() > self->next_watch) {
        TS_TRY(ts_local_engine_check(self->client->own, 0));
        self->next_watch = ts_clock_seconds() + WATCH_SECONDS;
    }
    ts_loop_wait(self->client->loop);
    ts_loop_poll(self->client->loop);
    *done = true;
    for (user *each = self->users; each < self->users + self->load->concurrency; each++) {
        ts_status status = each->stream != NULL ? attend(self, each) : TS_OK;
        if (status != TS_OK) {
            char name[TS_BUDGET_NAME_BYTES];
            return TS_FAIL(status, "request %d under budget %s: %s", each->index,
                           ts_budget_name(self->load->budget, name), ts_error_message());
        }
        *done = *done && (each->stream == NULL || each->last_time >= self->closes);
    }
    return TS_OK;
}

static int compare_doubles(const void *first, const void *second) {
    double a = *(const double *)first;
    double b = *(const double *)second;
    return (a > b) - (a < b);
}

/* Sorts the samples. Both percentiles are samples themselves, by nearest rank. */
static ts_latency latency_of(ts_buffer *samples) {
    double *values = samples->data;
    size_t count = samples->bytes / sizeof *values;
    if (count == 0) {
        return (ts_latency){NAN, NAN};
    }
    qsort(values, count, sizeof *values, compare_doubles);
    return (ts_latency){values[(count - 1) / 2], values[(count * 99 - 1) / 100]};
}

static double ratio(double part, double whole) {
    return whole > 0 ? part / whole : NAN;
}

static double thread_seconds(void) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

static ts_status drive(run *self, ts_load_figures *out) {
    const ts_load *load = self->load;
    double start_time = ts_clock_seconds();
    double busy_before = thread_seconds();
    self->opens = is_held(self) ? INFINITY : start_time;
    for (int i = 0; i < load->concurrency && (is_held(self) || i < load->requests); i++) {
        /* A held load begins as if it had been running for long: its requests end one by one, not in waves. */
        long staggered = ((long)load->max_tokens * (i + 1) + load->concurrency - 1) / load->concurrency;
        self->users[i].last_time = start_time;
        start_request(self, &self->users[i], is_held(self) ? (int)staggered : load->max_tokens);
    }
    for (bool done = false; !done;) {
        TS_TRY(take_turn(self, &done));
    }
    double elapsed = ts_clock_seconds() - start_time;
    for (user *each = self->users; each < self->users + load->concurrency; each++) {
        TS_TRY(each->stream != NULL ? leave_request(self, each) : TS_OK);
    }
    double seconds = is_held(self) ? load->seconds : elapsed;
    *out = (ts_load_figures){.seconds = seconds,
                             .requests = self->requests,
                             .tokens_per_second = ratio(self->tokens, seconds),
                             .requests_per_second = ratio(self->requests, seconds),
                             .first_token = latency_of(&self->first_token_seconds),
                             .per_token = latency_of(&self->per_token_seconds),
                             .accepted_length = ratio(self->accepted, self->rounds),
                             .nodes_per_round = ratio(self->nodes, self->rounds),
                             .cached_share = ratio(self->cached_tokens, self->prompt_tokens),
                             .messages_a_stream = self->messages / load->concurrency,
                             .client_busy = ratio(thread_seconds() - busy_before, elapsed)};
    return TS_OK;
}

ts_status ts_load_run(const ts_load_client *client, const ts_load *load, ts_load_figures *out) {
    run self = {.client = client,
                .load = load,
                .users = calloc(load->concurrency, sizeof *self.users),
                .unserved = load->concurrency,
                .closes = INFINITY};
    if (self.users == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory for %d streams", load->concurrency);
    }
    ts_status status = drive(&self, out);
    for (int i = 0; i < load->concurrency; i++) {
        ts_stream_abort(self.users[i].stream, TS_CANCELLED);
    }
    free(self.users);
    ts_buffer_free(&self.first_token_seconds);
    ts_buffer_free(&self.per_token_seconds);
    if (status != TS_OK || !is_held(&self)) {
        return status;
    }
    /* The steps of the cancelled requests may still be running. One more token comes only after them. */
    ts_load_figures unused;
    return ts_load_run(client, &(ts_load){.concurrency = 1, .max_tokens = 1, .requests = 1}, &unused);
}
