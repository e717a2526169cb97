/* How ranks on other hosts get their connections to rank 0. Each host's first process makes all of that host's, before
 * it starts its other ranks. lobby.c is rank 0's side, and rendezvous.c the other. */
#ifndef TS_VERIFIER_SVC_RANKS_RENDEZVOUS_H
#define TS_VERIFIER_SVC_RANKS_RENDEZVOUS_H

#include "kernels/collective.h"
#include "verifier_svc/ranks/options.h"

typedef enum ts_channel {
    TS_COMMANDS,  /* for the main threads */
    TS_HEARTBEAT, /* for the watchdogs */
    TS_CHANNELS,
} ts_channel;

/* One process's ends of the connections between rank 0 and each other rank; TS_NO_SOCKET where it has none. */
typedef struct ts_links {
    int sockets[TS_MAX_RANKS][TS_CHANNELS];
} ts_links;

void ts_links_init(ts_links *links);
void ts_links_close_rank(ts_links *links, int rank);

/* Both return once every rank has joined, and leave what they opened in `links` even if they fail. */
ts_status ts_rendezvous_as_leader(const ts_tp_group_options *options, int ranks, ts_links *links);
ts_status ts_rendezvous_as_follower(const ts_tp_group_options *options, int ranks, ts_links *links);

/* Ranks send each other plain structs. Raise this when any of them changes, or the order in which they are sent. */
enum {
    TS_RANKS_WIRE_FORMAT = 2
};

/* Opens a connection. This and ts_admission must never change, so that any two versions can tell that they differ. */
typedef struct ts_greeting {
    char magic[16];
    char version[48];
    int32_t ranks, rank, channel;
} ts_greeting;

ts_greeting ts_greeting_of(int ranks, int rank, ts_channel channel);

/* Answers a greeting. A second one follows on each command connection when the join is over. */
typedef struct ts_admission {
    char refusal[256]; /* empty if there is none */
} ts_admission;

#endif
