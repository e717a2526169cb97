/* A team's life: forming it, passing messages within it, and ending it. */
#include "common/base/log.h"
#include "verifier_svc/ranks/state.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool ts_tp_group_speaks(const ts_tp_group *team) {
    return team->rank == team->options->first_rank;
}

static void report(ts_tp_group *team) {
    if (ts_tp_group_speaks(team) && !atomic_exchange(&team->reported, true)) {
        ts_log_error("%s", ts_error_message());
    }
}

static _Noreturn void quit(void *context, bool fault) {
    ts_tp_group *team = context;
    if (fault) {
        report(team);
    }
    ts_log_erase();
    ts_children_end(&team->children, 0);
    _exit(fault ? EXIT_FAILURE : EXIT_SUCCESS);
}

ts_status ts_tp_group_form(const ts_engine_options *engine, const ts_tp_group_options *options, ts_tp_group **out) {
    static ts_tp_group only; /* a process is one rank of one team */
    ts_tp_group *team = *out = &only;
    *team = (ts_tp_group){.settings = engine, .options = options, .rank = options->first_rank, .ranks = engine->ranks};
    ts_links_init(&team->links);
    if (team->ranks == 1) {
        return TS_OK;
    }
    if (options->first_rank > 0) {
        TS_TRY(ts_rendezvous_as_follower(options, team->ranks, &team->links));
    } else if (options->local_ranks < team->ranks) {
        TS_TRY(ts_rendezvous_as_leader(options, team->ranks, &team->links));
    }
    TS_TRY(ts_children_start(options, &team->links, &team->children, &team->rank));
    ts_watchdog_setup setup = {team->rank, team->ranks, engine->rank_timeout, &team->links, quit, team};
    TS_TRY(ts_watchdog_create(&setup, &team->watchdog));
    if (ts_tp_group_speaks(team) && options->local_ranks < team->ranks) {
        ts_log_info("all %d ranks have joined", team->ranks);
    }
    return TS_OK;
}

bool ts_tp_group_leads(const ts_tp_group *team) {
    return team->rank == 0;
}

ts_patience ts_tp_group_patience(const ts_tp_group *team) {
    return (ts_patience){.alarm = ts_watchdog_alarm(team->watchdog), .deadline = INFINITY};
}

ts_status ts_tp_group_gather(const ts_tp_group *team, void *all, const void *own, size_t bytes) {
    ts_patience patience = ts_tp_group_patience(team);
    if (team->rank > 0) {
        return ts_socket_send(team->links.sockets[team->rank][TS_COMMANDS], own, bytes, patience);
    }
    memcpy(all, own, bytes);
    for (int rank = 1; rank < team->ranks; rank++) {
        TS_TRY(ts_socket_receive(team->links.sockets[rank][TS_COMMANDS], (char *)all + rank * bytes, bytes, patience));
    }
    return TS_OK;
}

ts_status ts_tp_group_broadcast(const ts_tp_group *team, void *data, size_t bytes) {
    ts_patience patience = ts_tp_group_patience(team);
    if (team->rank > 0) {
        return ts_socket_receive(team->links.sockets[team->rank][TS_COMMANDS], data, bytes, patience);
    }
    for (int rank = 1; rank < team->ranks; rank++) {
        TS_TRY(ts_socket_send(team->links.sockets[rank][TS_COMMANDS], data, bytes, patience));
    }
    return TS_OK;
}

ts_status ts_tp_group_check(const ts_tp_group *team) {
    return ts_watchdog_verdict(team->watchdog) == TS_RUNNING ? TS_OK : TS_UNAVAILABLE;
}

ts_status ts_tp_group_conclude(ts_tp_group *team, ts_status outcome) {
    if (team->verdict == TS_RUNNING) {
        team->verdict = ts_watchdog_conclude(team->watchdog, outcome);
    }
    if (team->verdict != TS_FAULT) {
        return TS_OK;
    }
    report(team);
    return TS_UNAVAILABLE;
}

int ts_tp_group_leave(ts_tp_group *team) {
    bool fault = team->verdict == TS_FAULT;
    if (team->ranks > 1 && team->verdict != TS_STOPPED) {
        ts_watchdog_destroy(team->watchdog);
        quit(team, fault);
    }
    ts_engine_destroy(team->model.engine);
    ts_collective_destroy(team->collective);
    ts_device_destroy(team->device);
    ts_watchdog_destroy(team->watchdog);
    ts_buffer_free(&team->command);
    if (ts_children_end(&team->children, team->settings->rank_timeout) != TS_OK) {
        report(team);
        fault = true;
    }
    for (int rank = 0; rank < team->ranks; rank++) {
        ts_links_close_rank(&team->links, rank);
    }
    *team = (ts_tp_group){0};
    return fault ? EXIT_FAILURE : EXIT_SUCCESS;
}
