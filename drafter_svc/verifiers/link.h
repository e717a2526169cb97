/* The stream to a verifier: connecting, Hello, and noticing that it has broken or stalled. */
#ifndef TS_DRAFTER_SVC_VERIFIERS_LINK_H
#define TS_DRAFTER_SVC_VERIFIERS_LINK_H

#include "common/net/access.h"
#include "common/rpc/loop.h"
#include "common/rpc/messages/verify_codec.h"
#include "drafter_svc/request/models.h"

/* What all of a drafter's links share. */
typedef struct ts_link_setup {
    ts_loop *loop;
    const ts_models *models;
    int timeout; /* seconds that a verifier may be silent while it owes an answer */
    const ts_access *access;
    int keepalive; /* seconds */
} ts_link_setup;

/* Its owner sets the first three fields and zeroes the rest, and closes it in the end. */
typedef struct ts_link {
    const ts_link_setup *setup;
    const char *address;
    const char *name; /* the HOST:PORT that resolved to it */

    ts_stream *stream;  /* NULL while it is closed */
    double open_time;   /* of the latest try */
    int owed;           /* requests that have not been answered in full */
    double silence;     /* seconds since the last answer, or since the request that ended an idle time */
    double watch_time;  /* when `silence` was last brought up to date */
    double load_time;   /* of the last Released */
    bool probing;       /* It has asked for another. */
    bool ready;         /* it has been welcomed, so requests may be sent on the stream */
    ts_welcome welcome; /* once ready; it points into `greeting` */
    ts_packet *greeting;
    ts_packet *packet; /* of the last answer */
} ts_link;

/* Connects and sends Hello. */
ts_status ts_link_open(ts_link *link);
void ts_link_close(ts_link *link); /* does nothing if it is closed */

/* For a link that is ready. */
void ts_link_send(ts_link *link, const ts_verify_request *request);

/* Call on an open link after each turn of the loop. Takes the Welcome itself, and gives any other answer that has come,
 * which is valid until the next call. After a second without a Released it sends an empty Release, to learn the
 * verifier's load, and to find one that has stalled without a request. After a failure the link must be closed. */
ts_status ts_link_receive(ts_link *link, ts_verify_response *answer, bool *received);

#endif
