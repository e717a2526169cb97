/* The stream to a verifier: connecting, Hello, and noticing that it has broken or stalled. */
#ifndef TS_DRAFTER_SVC_LINK_H
#define TS_DRAFTER_SVC_LINK_H

#include "common/rpc/loop.h"
#include "common/rpc/verify_codec.h"
#include "drafter_svc/models.h"

/* Its owner sets the first four fields and zeroes the rest, and closes it in the end. */
typedef struct ts_link {
    ts_loop *loop;
    const char *address;
    const ts_models *models;
    int timeout; /* seconds that the verifier may be silent while it owes an answer */

    ts_stream *stream; /* NULL while it is closed */
    double open_time;  /* of the latest try */
    double greeting_deadline;
    int owed;           /* requests that have not been answered in full */
    double silence;     /* seconds since the last answer, or since the request that ended an idle time */
    double watch_time;  /* when `silence` was last brought up to date */
    bool ready;         /* it has been welcomed, so requests may be sent on the stream */
    ts_welcome welcome; /* once ready; without its strings */
    ts_packet *packet;  /* of the last answer */
} ts_link;

/* Connects and sends Hello. */
ts_status ts_link_open(ts_link *link);
void ts_link_close(ts_link *link); /* does nothing if it is closed */

/* For a link that is ready. */
void ts_link_send(ts_link *link, const ts_verify_request *request);

/* Call on an open link after each turn of the loop. Takes the Welcome itself, and gives any other answer that has come,
 * which is valid until the next call. An idle link sends an empty Release now and then, so that a stalled verifier is
 * found without a request. After a failure the link must be closed. */
ts_status ts_link_receive(ts_link *link, ts_verify_response *answer, bool *received);

/* Opens the link, and runs the loop until it is ready or the process is told to stop. Tries again for `seconds` while
 * nothing answers; a refusal fails at once. */
ts_status ts_link_await(ts_link *link, int seconds);

#endif
