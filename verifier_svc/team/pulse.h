/* What watchdogs tell each other, and one rank's pulse connections. No peer can make any of these calls wait longer
 * than it says. */
#ifndef TS_VERIFIER_SVC_TEAM_PULSE_H
#define TS_VERIFIER_SVC_TEAM_PULSE_H

#include "verifier_svc/team/join.h"

/* How a team ends. Each rank keeps the first verdict that it reaches or hears. */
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

typedef struct ts_pulse {
    uint64_t loaded_bytes;
    int32_t verdict;
    int32_t failed_rank; /* the rank whose own error `cause` is, or TS_NO_RANK */
    char cause[TS_CAUSE_BYTES];
} ts_pulse;

typedef struct ts_pulse_peer {
    int rank, socket;
    bool closed;
    ts_pulse latest; /* the last whole one */
    ts_pulse arriving;
    size_t filled;
} ts_pulse_peer;

/* Rank 0's peers are all the others; theirs is rank 0. */
typedef struct ts_pulse_peers {
    int count;
    ts_pulse_peer peers[TS_MAX_RANKS];
} ts_pulse_peers;

/* It borrows the sockets. */
void ts_pulse_peers_init(ts_pulse_peers *all, const ts_links *links, int own_rank);

/* Leaves out a peer that has stopped reading. */
void ts_pulse_send(const ts_pulse_peers *all, const ts_pulse *pulse);

/* Returns when something arrives, `alarm` is readable, or the time is up. */
void ts_pulse_wait(const ts_pulse_peers *all, int alarm, int milliseconds);

/* Takes in what has arrived. Returns whether that made `latest` new. */
bool ts_pulse_receive(ts_pulse_peer *peer);

/* Sends a last pulse, and gives the peers `seconds` to close their side: a connection that is closed with unread data
 * is reset, which can destroy the pulse on its way. */
void ts_pulse_part(ts_pulse_peers *all, const ts_pulse *last, double seconds);

#endif
