/* A bounded set of the calls that a server answers by itself from within the loop: health checks, or reflection. */
#ifndef TS_COMMON_RPC_OWN_CALLS_H
#define TS_COMMON_RPC_OWN_CALLS_H

#include "common/rpc/internal.h"

#include <sys/queue.h>

typedef struct ts_own_call {
    struct ts_own_calls *set;
    TAILQ_ENTRY(ts_own_call) place;
    ts_tag tag;
    ts_stream *stream;
    int state; /* the kind's own; it starts as 0 */
} ts_own_call;

typedef struct ts_own_call_kind {
    const char *plural;
    int limit;
    bool displaces; /* at the limit a new call ends the oldest, instead of being refused */
    /* Called when something has happened on the call's stream. A failure ends the call, and so does setting *done. */
    ts_status (*turn)(void *context, ts_own_call *call, bool *done);
} ts_own_call_kind;

/* It may not move once it is initialised. */
typedef struct ts_own_calls {
    const ts_own_call_kind *kind;
    void *context;
    int count;
    TAILQ_HEAD(, ts_own_call) calls; /* oldest first */
} ts_own_calls;

void ts_own_calls_init(ts_own_calls *set, const ts_own_call_kind *kind, void *context);

/* Takes over the stream. */
void ts_own_calls_add(ts_own_calls *set, ts_stream *stream);

/* Gives every call a turn. */
void ts_own_calls_wake(ts_own_calls *set);

/* Ends every call as TS_UNAVAILABLE. A zeroed set is allowed. */
void ts_own_calls_close(ts_own_calls *set);

#endif
