/* One Verify stream, from Hello to its end. It answers requests in order, and does at most one step of the engine in a
 * turn, so that streams share the device. */
#ifndef TS_VERIFIER_SVC_SESSION_H
#define TS_VERIFIER_SVC_SESSION_H

#include "verifier_svc/peer.h"

typedef struct ts_session ts_session;

typedef enum ts_session_state {
    TS_SESSION_WAITING, /* for its peer, to send or to read */
    TS_SESSION_BUSY,    /* wants another turn at once */
    TS_SESSION_ENDED,
} ts_session_state;

/* Takes over the stream. If that fails, it ends the stream and returns NULL. */
ts_session *ts_session_create(ts_verifier *verifier, ts_stream *stream);

/* Frees its sequences. A stream that has not ended ends as TS_UNAVAILABLE, with the thread's error message. */
void ts_session_destroy(ts_session *session);

/* Fails only on a fault of the device. */
ts_status ts_session_turn(ts_session *session, ts_session_state *state);

#endif
