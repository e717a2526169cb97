#include "verifier_svc/service.h"

#include "common/rpc/lifetime.h"
#include "common/rpc/verify_codec.h"
#include "verifier_svc/session.h"

enum {
    MAX_STREAMS = 1024
};

typedef struct service {
    ts_verifier *verifier;
    int count;
    ts_session *sessions[MAX_STREAMS];
} service;

static void on_call(void *context, ts_stream *stream) {
    service *self = context;
    if (self->count == MAX_STREAMS) {
        ts_stream_finish(stream,
                         TS_FAIL(TS_EXHAUSTED, "the verifier has reached its limit of %d streams", MAX_STREAMS));
        return;
    }
    self->sessions[self->count] = ts_session_create(self->verifier, stream);
    self->count += self->sessions[self->count] != NULL;
}

static ts_status give_turns(service *self, bool *busy) {
    *busy = false;
    for (int i = self->count - 1; i >= 0; i--) {
        ts_session_state state;
        TS_TRY(ts_session_turn(self->sessions[i], &state));
        *busy = *busy || state == TS_SESSION_BUSY;
        if (state == TS_SESSION_ENDED) {
            ts_session_destroy(self->sessions[i]);
            self->sessions[i] = self->sessions[--self->count];
        }
    }
    return TS_OK;
}

ts_status ts_verifier_serve(ts_verifier *verifier, ts_loop *loop, ts_server *server) {
    service self = {.verifier = verifier};
    ts_loop_set_spinning(loop, verifier->welcome.on_gpu);
    ts_lifetime_serving();
    ts_server_start(server, TS_VERIFY_METHOD, on_call, &self);
    ts_status status = TS_OK;
    bool busy = false;
    while (status == TS_OK && !ts_lifetime_stopping()) {
        if (busy) {
            ts_loop_poll(loop);
        } else {
            ts_loop_wait(loop);
        }
        status = ts_team_check(verifier->team);
        if (status == TS_OK) {
            status = give_turns(&self, &busy);
        }
    }
    if (status != TS_OK) {
        ts_error_set("the device failed: %s", ts_error_message());
    }
    /* The calls that are open end with the cause. */
    status = ts_team_conclude(verifier->team, status);
    if (status == TS_OK) {
        ts_error_set("the verifier is shutting down");
    }
    for (int i = 0; i < self.count; i++) {
        ts_session_destroy(self.sessions[i]);
    }
    return status;
}
