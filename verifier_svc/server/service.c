#include "verifier_svc/server/service.h"

#include "common/base/lifetime.h"
#include "common/base/log.h"
#include "common/rpc/messages/verify_codec.h"
#include "kernels/base/clock.h"
#include "verifier_svc/server/session.h"

#include <sched.h>
#include <stdlib.h>

enum {
    MAX_STREAMS = 1024,
    MAX_PASSES_BEFORE_STEP = 256, /* so that a flood of requests cannot keep others from their steps */
};

static const double PULSE_SECONDS = 0.2;

typedef struct service {
    ts_verifier *verifier;
    ts_loop *loop;
    int count;
    ts_session *sessions[MAX_STREAMS];
    int first;          /* the session that is served first in the next step */
    bool prompts_first; /* trees left no room for them in the last step */
    double pulse_time;  /* of the last, moved on by the time that it has since been idle */
    ts_step step;
} service;

static void on_call(void *context, ts_stream *stream) {
    service *self = context;
    if (self->verifier->draining) {
        ts_stream_refuse(stream, TS_FAIL(TS_UNAVAILABLE, "the verifier is shutting down"));
    } else if (self->count == MAX_STREAMS) {
        ts_stream_refuse(stream,
                         TS_FAIL(TS_EXHAUSTED, "the verifier has reached its limit of %d streams", MAX_STREAMS));
    } else {
        self->sessions[self->count] = ts_session_create(self->verifier, stream);
        self->count += self->sessions[self->count] != NULL;
    }
}

/* Returns whether a session would take another request. */
static bool receive_once(service *self) {
    bool eager = false;
    for (int i = self->count - 1; i >= 0; i--) {
        ts_session_event event = ts_session_receive(self->sessions[i]);
        eager = eager || event == TS_SESSION_EAGER;
        if (event == TS_SESSION_ENDED) {
            ts_session_destroy(self->sessions[i]);
            self->sessions[i] = self->sessions[--self->count];
        }
    }
    return eager;
}

/* Takes all that has come. A stream gives one message for each turn of the loop. */
static void receive(service *self) {
    for (int pass = 0; receive_once(self) && pass < MAX_PASSES_BEFORE_STEP; pass++) {
        ts_loop_poll(self->loop);
    }
}

static bool has_work(const service *self) {
    for (int i = 0; i < self->count; i++) {
        if (ts_session_has_work(self->sessions[i])) {
            return true;
        }
    }
    return false;
}

static bool trees_are_due(const service *self) {
    double now = ts_clock_seconds();
    bool due = false;
    for (int i = 0; i < self->count; i++) {
        due = ts_session_is_due(self->sessions[i], now) || due;
    }
    return due;
}

static ts_session *in_turn(const service *self, int place) {
    return self->sessions[(self->first + place) % self->count];
}

/* Short prompts go ahead of long ones, but never take a whole step from them. */
static void offer_prompts(service *self) {
    for (int i = 0; i < 2 * self->count; i++) {
        ts_session_offer_prompts(in_turn(self, i), &self->step, i < self->count);
    }
}

/* Called before each step, and between the operations of one, since a CPU can take many seconds over a step. A hung
 * device or thread gives no pulse. The poll writes the heartbeats and answers health checks; it takes no request. */
static void pulse(void *context) {
    service *self = context;
    double now = ts_clock_seconds();
    if (now < self->pulse_time + PULSE_SECONDS) {
        return;
    }
    self->pulse_time = now;
    for (int i = 0; i < self->count; i++) {
        ts_session_pulse(self->sessions[i]);
    }
    ts_loop_poll(self->loop);
}

static ts_status run_step(service *self) {
    ts_step *step = &self->step;
    ts_step_clear(step);
    step->others_decode = false;
    for (int i = 0; i < self->count; i++) {
        step->others_decode = step->others_decode || ts_session_decodes(self->sessions[i]);
    }
    if (self->prompts_first) {
        offer_prompts(self);
    }
    int prompts = 0;
    for (int i = 0; i < self->count; i++) {
        ts_session_offer_trees(in_turn(self, i), step);
        prompts += ts_session_prompts(in_turn(self, i));
    }
    offer_prompts(self);
    self->prompts_first = !self->prompts_first && prompts > 0 && step->rows == step->tree_rows;
    /* Where the two kinds of step alternate, each session still comes first in both. */
    self->first = (self->first + !self->prompts_first) % self->count;
    if (step->count > 0) {
        pulse(self);
        TS_TRY(ts_step_run(step));
        self->verifier->line.step_seconds = step->seconds;
    }
    for (int i = 0; i < self->count; i++) {
        TS_TRY(ts_session_collect(self->sessions[i], step));
    }
    return TS_OK;
}

static void update_gauges(const service *self) {
    const ts_verifier_metrics *metrics = &self->verifier->metrics;
    int prompts = 0;
    for (int i = 0; i < self->count; i++) {
        prompts += ts_session_prompts(self->sessions[i]);
    }
    ts_metric_set(metrics->streams, self->count);
    ts_metric_set(metrics->sequences, self->verifier->open_sequences);
    ts_metric_set(metrics->prompts, prompts);
    ts_cache_metrics_update(&metrics->cache, ts_cache_tokens_of(ts_engine_pages(self->verifier->engine)));
}

static bool has_drained(ts_verifier *verifier, ts_server *server) {
    if (!ts_lifetime_stopping()) {
        return false;
    }
    bool over = ts_lifetime_overdue(verifier->drain_seconds) || verifier->open_sequences == 0;
    if (!verifier->draining && !over) {
        ts_log_info("draining %u sequences, for up to %d s", verifier->open_sequences, verifier->drain_seconds);
    }
    verifier->draining = true;
    ts_server_set_serving(server, false);
    return over;
}

static ts_status serve(service *self, ts_server *server) {
    bool busy = false;
    while (!has_drained(self->verifier, server)) {
        update_gauges(self);
        if (!busy) {
            double start = ts_clock_seconds();
            ts_loop_wait(self->loop);
            self->pulse_time += ts_clock_seconds() - start;
        }
        /* A lone stream's trees start at once. With several, the step takes those of all. */
        if (busy || self->count > 1) {
            ts_loop_poll(self->loop);
        }
        TS_TRY(ts_tp_group_check(self->verifier->group));
        receive(self);
        busy = has_work(self);
        if (busy && trees_are_due(self)) {
            sched_yield();
        } else if (busy) {
            TS_TRY(run_step(self));
        }
    }
    return TS_OK;
}

ts_status ts_verifier_serve(ts_verifier *verifier, ts_loop *loop, ts_server *server, void (*on_started)(void *context),
                            void *context) {
    service *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    self->verifier = self->step.verifier = verifier;
    self->loop = loop;
    verifier->metrics = ts_verifier_metrics_declare();
    update_gauges(self);
    ts_loop_set_spinning(loop, verifier->welcome.on_gpu);
    ts_lifetime_serving();
    ts_server_start(server, TS_VERIFY_METHOD, on_call, self);
    on_started(context);
    self->pulse_time = ts_clock_seconds();
    ts_engine_watch(verifier->engine, verifier->welcome.on_gpu ? NULL : pulse, self);
    ts_status status = serve(self, server);
    ts_engine_watch(verifier->engine, NULL, NULL);
    if (status != TS_OK) {
        ts_error_set("the device failed: %s", ts_error_message());
    }
    /* The calls that are open end with the cause. */
    status = ts_tp_group_conclude(verifier->group, status);
    if (status == TS_OK) {
        ts_error_set("the verifier is shutting down");
    }
    for (int i = 0; i < self->count; i++) {
        ts_session_destroy(self->sessions[i]);
    }
    ts_masking_stop(&verifier->masking);
    free(self);
    return status;
}
