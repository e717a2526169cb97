#include "common/base/forks.h"

#include "kernels/base/clock.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    POLL_MILLISECONDS = 2
};

bool ts_fork_tie_to_parent(pid_t parent) {
    /* The parent may have died before the request for a signal took effect. */
    return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent;
}

bool ts_fork_await(pid_t child, int flags, double deadline, int *how) {
    while (waitpid(child, how, flags | WNOHANG) == 0) {
        if (ts_clock_seconds() >= deadline) {
            return false;
        }
        poll(NULL, 0, POLL_MILLISECONDS);
    }
    return true;
}
