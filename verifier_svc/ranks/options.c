#include "verifier_svc/ranks/options.h"

#include "common/net/address.h"
#include "kernels/collective.h"

#include <stdlib.h>

void ts_tp_group_options_add(ts_options *options, ts_tp_group_options *group) {
    *group = (ts_tp_group_options){.join_timeout = 300};
    ts_options_add(options, (ts_option){"leader", "HOST:PORT", "where rank 0 waits for the ranks of other hosts",
                                        TS_OPTION_STRING, .to.string = &group->leader});
    ts_options_add(options, (ts_option){"first-rank", "R", "the first of the ranks that this command starts",
                                        TS_OPTION_INT, .to.integer = &group->first_rank, .max = TS_MAX_RANKS - 1});
    ts_options_add(options,
                   (ts_option){"local-ranks", "K", "how many it starts; auto is all the rest", TS_OPTION_INT,
                               .to.integer = &group->local_ranks, .min = 1, .max = TS_MAX_RANKS, .allows_auto = true});
    ts_options_add(options, (ts_option){"join-timeout", "SECONDS", "how long hosts wait for each other at start",
                                        TS_OPTION_INT, .to.integer = &group->join_timeout, .min = 1, .max = 86400});
    ts_options_add(options, (ts_option){"keep-free", "SIZE", "memory of rank 0's device to leave for a drafter",
                                        TS_OPTION_SIZE, .to.size = &group->keep_free_bytes});
}

static ts_status check_leader(const char *leader) {
    size_t host_bytes;
    TS_TRY(ts_address_check(leader, &host_bytes));
    if (strtol(leader + host_bytes + 1, NULL, 10) == 0) {
        return TS_FAIL(TS_INVALID, "--leader %s: the other hosts must know the port, so it cannot be 0", leader);
    }
    return TS_OK;
}

ts_status ts_tp_group_options_check(ts_tp_group_options *group, int ranks) {
    int rest = ranks - group->first_rank;
    if (rest < 1) {
        return TS_FAIL(TS_INVALID, "--first-rank is %d, but with --ranks %d the last rank is %d", group->first_rank,
                       ranks, ranks - 1);
    }
    if (group->local_ranks > rest) {
        return TS_FAIL(TS_INVALID, "--local-ranks is %d, but --ranks %d leaves %d from rank %d on", group->local_ranks,
                       ranks, rest, group->first_rank);
    }
    if (group->local_ranks == 0) {
        group->local_ranks = rest;
    }
    if (group->leader == NULL && group->local_ranks < ranks) {
        return TS_FAIL(TS_INVALID, "this command starts %d of %d ranks, so it needs --leader to find the others",
                       group->local_ranks, ranks);
    }
    return group->leader != NULL ? check_leader(group->leader) : TS_OK;
}
