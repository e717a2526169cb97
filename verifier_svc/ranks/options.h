/* The options that say which of a verifier's ranks this process starts, and how they find the rest. */
#ifndef TS_VERIFIER_SVC_RANKS_OPTIONS_H
#define TS_VERIFIER_SVC_RANKS_OPTIONS_H

#include "common/base/options.h"

typedef struct ts_tp_group_options {
    const char *leader; /* or NULL */
    const char *token;  /* guards the connections to other hosts, or NULL; the program sets it */
    int first_rank;
    int local_ranks;  /* once checked, at least 1 */
    int join_timeout; /* seconds */
    size_t keep_free_bytes;
} ts_tp_group_options;

/* Sets the defaults, and adds --leader, --first-rank, --local-ranks, --join-timeout and --keep-free. */
void ts_tp_group_options_add(ts_options *options, ts_tp_group_options *group);

/* Call after parsing, with the value of --ranks. */
ts_status ts_tp_group_options_check(ts_tp_group_options *group, int ranks);

#endif
