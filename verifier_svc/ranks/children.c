#include "verifier_svc/ranks/children.h"

#include "common/base/forks.h"
#include "kernels/base/clock.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    DYING_SECONDS = 10, /* a process that is stuck in a GPU's driver may never go */
};

static ts_status cannot_start(int rank) {
    return TS_FAIL(TS_EXHAUSTED, "cannot start rank %d: %s", rank, strerror(errno));
}

static ts_status pair_up(int rank, ts_links *leader_ends, ts_links *child_ends) {
    for (int channel = 0; channel < TS_CHANNELS; channel++) {
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
            return cannot_start(rank);
        }
        leader_ends->sockets[rank][channel] = ends[0];
        child_ends->sockets[rank][channel] = ends[1];
    }
    return TS_OK;
}

static void become_child(pid_t parent) {
    if (!ts_fork_tie_to_parent(parent)) {
        _exit(EXIT_FAILURE);
    }
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    dup2(STDERR_FILENO, STDOUT_FILENO);
}

/* A connection shows that a process has died only if no other process holds that end of it. */
static void keep_only(ts_links *links, int kept) {
    for (int rank = 0; rank < TS_MAX_RANKS; rank++) {
        if (rank != kept) {
            ts_links_close_rank(links, rank);
        }
    }
}

ts_status ts_children_start(const ts_tp_group_options *options, ts_links *links, ts_children *children, int *rank) {
    pid_t parent = getpid();
    ts_links paired;
    ts_links_init(&paired);
    ts_links *child_ends = options->first_rank == 0 ? &paired : links;
    *rank = options->first_rank;
    for (int child = *rank + 1; child < options->first_rank + options->local_ranks; child++) {
        TS_TRY(*rank == 0 ? pair_up(child, links, &paired) : TS_OK);
        pid_t pid = fork();
        if (pid < 0) {
            return cannot_start(child);
        }
        if (pid == 0) {
            become_child(parent);
            if (child_ends != links) {
                keep_only(links, 0);
                *links = paired;
            }
            keep_only(links, child);
            *children = (ts_children){0};
            *rank = child;
            break;
        }
        children->of_rank[child] = pid;
        ts_links_close_rank(child_ends, child);
    }
    return TS_OK;
}

ts_status ts_children_end(ts_children *children, double seconds) {
    ts_status status = TS_OK;
    double deadline = ts_clock_seconds() + seconds;
    for (int rank = 0; rank < TS_MAX_RANKS; rank++) {
        pid_t *pid = &children->of_rank[rank];
        int how = 0;
        if (*pid == 0) {
            continue;
        }
        if (!ts_fork_await(*pid, WUNTRACED, deadline, &how) || WIFSTOPPED(how)) {
            kill(*pid, SIGKILL);
            status = TS_FAIL(TS_UNAVAILABLE, "rank %d did not exit, and was killed", rank);
            continue;
        }
        *pid = 0;
        if (how != 0) {
            status = TS_FAIL(TS_INTERNAL, "rank %d did not exit cleanly", rank);
        }
    }
    deadline = ts_clock_seconds() + DYING_SECONDS;
    for (int rank = 0; rank < TS_MAX_RANKS; rank++) {
        if (children->of_rank[rank] != 0) {
            ts_fork_await(children->of_rank[rank], 0, deadline, NULL);
        }
    }
    *children = (ts_children){0};
    return status;
}
