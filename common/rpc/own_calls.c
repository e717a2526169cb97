#include "common/rpc/own_calls.h"

#include <grpc/support/alloc.h>

void ts_own_calls_init(ts_own_calls *set, const ts_own_call_kind *kind, void *context) {
    *set = (ts_own_calls){.kind = kind, .context = context};
    TAILQ_INIT(&set->calls);
}

static void finish(ts_own_call *call, ts_status status) {
    TAILQ_REMOVE(&call->set->calls, call, place);
    call->set->count--;
    ts_stream_finish(call->stream, status);
    gpr_free(call);
}

static void take_turn(void *context, bool ok) {
    (void)ok;
    ts_own_call *call = context;
    bool done = ts_stream_ended(call->stream);
    ts_status status = done ? TS_OK : call->set->kind->turn(call->set->context, call, &done);
    if (done || status != TS_OK) {
        finish(call, status);
    }
}

void ts_own_calls_add(ts_own_calls *set, ts_stream *stream) {
    const ts_own_call_kind *kind = set->kind;
    if (set->count == kind->limit) {
        ts_error_set("the service has reached its limit of %d %s", kind->limit, kind->plural);
        if (!kind->displaces) {
            ts_stream_finish(stream, TS_EXHAUSTED);
            return;
        }
        finish(TAILQ_FIRST(&set->calls), TS_EXHAUSTED);
    }
    ts_own_call *call = gpr_malloc(sizeof *call);
    *call = (ts_own_call){.set = set, .tag = {take_turn, call, NULL}, .stream = stream};
    TAILQ_INSERT_TAIL(&set->calls, call, place);
    set->count++;
    ts_stream_notify(stream, &call->tag);
}

void ts_own_calls_wake(ts_own_calls *set) {
    for (ts_own_call *call = TAILQ_FIRST(&set->calls), *next; call != NULL; call = next) {
        next = TAILQ_NEXT(call, place);
        take_turn(call, true);
    }
}

void ts_own_calls_close(ts_own_calls *set) {
    for (ts_own_call *call = TAILQ_FIRST(&set->calls), *next; call != NULL; call = next) {
        next = TAILQ_NEXT(call, place);
        finish(call, TS_FAIL(TS_UNAVAILABLE, "the service is shutting down"));
    }
}
