/* Forms the tensor-parallel group, passes messages within it, and ends it. */
#include "common/base/log.h"
#include "verifier_svc/ranks/state.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool ts_tp_group_speaks(const ts_tp_group *group) {
    return group->rank == group->options->first_rank;
}

static void report(ts_tp_group *group) {
    if (ts_tp_group_speaks(group) && !atomic_exchange(&group->reported, true)) {
        ts_log_error("%s", ts_error_message());
    }
}

static _Noreturn void quit(void *context, bool fault) {
    ts_tp_group *group = context;
    if (fault) {
        report(group);
    }
    ts_log_erase();
    ts_children_end(&group->children, 0);
    _exit(fault ? EXIT_FAILURE : EXIT_SUCCESS);
}

ts_status ts_tp_group_form(const ts_engine_options *engine, const ts_tp_group_options *options, ts_tp_group **out) {
    static ts_tp_group only; /* a process is one rank of one group */
    ts_tp_group *group = *out = &only;
    *group = (ts_tp_group){.settings = engine, .options = options, .rank = options->first_rank, .ranks = engine->ranks};
    ts_links_init(&group->links);
    if (group->ranks == 1) {
        return TS_OK;
    }
    if (options->first_rank > 0) {
        TS_TRY(ts_rendezvous_as_follower(options, group->ranks, &group->links));
    } else if (options->local_ranks < group->ranks) {
        TS_TRY(ts_rendezvous_as_leader(options, group->ranks, &group->links));
    }
    TS_TRY(ts_children_start(options, &group->links, &group->children, &group->rank));
    ts_watchdog_setup setup = {group->rank, group->ranks, engine->rank_timeout, &group->links, quit, group};
    TS_TRY(ts_watchdog_create(&setup, &group->watchdog));
    if (ts_tp_group_speaks(group) && options->local_ranks < group->ranks) {
        ts_log_info("all %d ranks have joined", group->ranks);
    }
    return TS_OK;
}

bool ts_tp_group_leads(const ts_tp_group *group) {
    return group->rank == 0;
}

ts_patience ts_tp_group_patience(const ts_tp_group *group) {
    return (ts_patience){.alarm = ts_watchdog_alarm(group->watchdog), .deadline = INFINITY};
}

ts_status ts_tp_group_gather(const ts_tp_group *group, void *all, const void *own, size_t bytes) {
    ts_patience patience = ts_tp_group_patience(group);
    if (group->rank > 0) {
        return ts_socket_send(group->links.sockets[group->rank][TS_COMMANDS], own, bytes, patience);
    }
    memcpy(all, own, bytes);
    for (int rank = 1; rank < group->ranks; rank++) {
        TS_TRY(ts_socket_receive(group->links.sockets[rank][TS_COMMANDS], (char *)all + rank * bytes, bytes, patience));
    }
    return TS_OK;
}

ts_status ts_tp_group_broadcast(const ts_tp_group *group, void *data, size_t bytes) {
    ts_patience patience = ts_tp_group_patience(group);
    if (group->rank > 0) {
        return ts_socket_receive(group->links.sockets[group->rank][TS_COMMANDS], data, bytes, patience);
    }
    for (int rank = 1; rank < group->ranks; rank++) {
        TS_TRY(ts_socket_send(group->links.sockets[rank][TS_COMMANDS], data, bytes, patience));
    }
    return TS_OK;
}

ts_status ts_tp_group_meet(const ts_tp_group *group) {
    char arrived[TS_MAX_RANKS] = {0};
    TS_TRY(ts_tp_group_gather(group, arrived, "", 1));
    return ts_tp_group_broadcast(group, arrived, 1);
}

ts_status ts_tp_group_check(const ts_tp_group *group) {
    return ts_watchdog_verdict(group->watchdog) == TS_RUNNING ? TS_OK : TS_UNAVAILABLE;
}

ts_status ts_tp_group_conclude(ts_tp_group *group, ts_status outcome) {
    if (group->verdict == TS_RUNNING) {
        group->verdict = ts_watchdog_conclude(group->watchdog, outcome);
    }
    if (group->verdict != TS_FAULT) {
        return TS_OK;
    }
    report(group);
    return TS_UNAVAILABLE;
}

int ts_tp_group_leave(ts_tp_group *group) {
    bool fault = group->verdict == TS_FAULT;
    if (group->ranks > 1 && group->verdict != TS_STOPPED) {
        ts_watchdog_destroy(group->watchdog);
        quit(group, fault);
    }
    ts_engine_destroy(group->model.engine);
    ts_collective_destroy(group->collective);
    ts_device_destroy(group->device);
    ts_watchdog_destroy(group->watchdog);
    ts_buffer_free(&group->command);
    if (ts_children_end(&group->children, group->settings->rank_timeout) != TS_OK) {
        report(group);
        fault = true;
    }
    for (int rank = 0; rank < group->ranks; rank++) {
        ts_links_close_rank(&group->links, rank);
    }
    *group = (ts_tp_group){0};
    return fault ? EXIT_FAILURE : EXIT_SUCCESS;
}
