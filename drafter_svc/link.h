/* The stream to a verifier: connecting, Hello, and noticing that it has broken. */
#ifndef TS_DRAFTER_SVC_LINK_H
#define TS_DRAFTER_SVC_LINK_H

#include "common/rpc/loop.h"
#include "common/rpc/verify_codec.h"
#include "drafter_svc/models.h"

/* Its owner sets the first three fields and zeroes the rest, and closes it in the end. */
typedef struct ts_link {
    ts_loop *loop;
    const char *address;
    const ts_models *models;

    ts_stream *stream; /* NULL while it is closed */
    double greeting_deadline;
    bool ready;         /* it has been welcomed, so requests may be sent on the stream */
    ts_welcome welcome; /* once ready; without its strings */
    ts_packet *packet;  /* of the last answer */
} ts_link;

/* Connects and sends Hello. */
ts_status ts_link_open(ts_link *link);
void ts_link_close(ts_link *link); /* does nothing if it is closed */

/* Call on an open link after each turn of the loop. Takes the Welcome itself, and gives any other answer that has come,
 * which is valid until the next call. After a failure the link must be closed. */
ts_status ts_link_receive(ts_link *link, ts_verify_response *answer, bool *received);

/* Opens the link, and runs the loop until it is ready or the process is told to stop. Tries again for `seconds` while
 * nothing answers; a refusal fails at once. */
ts_status ts_link_await(ts_link *link, int seconds);

#endif
