/* What watchdogs tell each other, and one rank's heartbeat connections. No peer can make any of these calls wait longer
 * than it says. */
#ifndef TS_VERIFIER_SVC_RANKS_HEARTBEAT_H
#define TS_VERIFIER_SVC_RANKS_HEARTBEAT_H

#include "verifier_svc/ranks/rendezvous.h"

/* How a group ends. Each rank keeps the first verdict that it reaches or hears. */
typedef enum ts_verdict {
    TS_RUNNING,
    TS_STOPPED,     /* by rank 0, between steps: the ranks free what they hold, and exit with code 0 */
    TS_INTERRUPTED, /* by a signal, at any other time: exit code 0, with nothing freed */
    TS_FAULT,       /* exit code 1, with nothing freed */
} ts_verdict;

enum {
    TS_CAUSE_BYTES = 1024,
    TS_NO_RANK = -1,
};

typedef struct ts_heartbeat {
    uint64_t loaded_bytes;
    int32_t verdict;
    int32_t failed_rank; /* the rank whose own error `cause` is, or TS_NO_RANK */
    char cause[TS_CAUSE_BYTES];
} ts_heartbeat;

typedef struct ts_heartbeat_peer {
    int rank, socket;
    bool closed;
    ts_heartbeat latest; /* the last whole one */
    ts_heartbeat arriving;
    size_t filled;
} ts_heartbeat_peer;

/* Rank 0's peers are all the others; theirs is rank 0. */
typedef struct ts_heartbeat_peers {
    int count;
    ts_heartbeat_peer peers[TS_MAX_RANKS];
} ts_heartbeat_peers;

/* It borrows the sockets. */
void ts_heartbeat_peers_init(ts_heartbeat_peers *all, const ts_links *links, int own_rank);

/* Leaves out a peer that has stopped reading. */
void ts_heartbeat_send(const ts_heartbeat_peers *all, const ts_heartbeat *heartbeat);

/* Returns when something arrives, `alarm` is readable, or the time is up. */
void ts_heartbeat_wait(const ts_heartbeat_peers *all, int alarm, int milliseconds);

/* Takes in what has arrived. Returns whether that made `latest` new. */
bool ts_heartbeat_receive(ts_heartbeat_peer *peer);

/* Sends a last heartbeat, and gives the peers `seconds` to close their side: a connection that is closed with unread
 * data is reset, which can destroy the heartbeat on its way. */
void ts_heartbeat_part(ts_heartbeat_peers *all, const ts_heartbeat *last, double seconds);

#endif
