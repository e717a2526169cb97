/* The processes of a host's ranks: its first process forks the others, which never outlive it. */
#ifndef TS_VERIFIER_SVC_RANKS_CHILDREN_H
#define TS_VERIFIER_SVC_RANKS_CHILDREN_H

#include "verifier_svc/ranks/rendezvous.h"

#include <sys/types.h>

/* All zeros is none. */
typedef struct ts_children {
    pid_t of_rank[TS_MAX_RANKS];
} ts_children;

/* Call before any thread, gRPC or CUDA. Returns in every local rank, each with its own *rank and only its own links;
 * rank 0 gains links to its children. A child has no children, and ignores the signals that ask a service to stop. */
ts_status ts_children_start(const ts_tp_group_options *options, ts_links *links, ts_children *children, int *rank);

/* Gives them `seconds` to exit, kills those that remain, and reaps all. Fails if one did not exit with code 0. */
ts_status ts_children_end(ts_children *children, double seconds);

#endif
