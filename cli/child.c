#include "cli/child.h"

#include "cli/process.h"
#include "common/base/affixes.h"
#include "common/base/forks.h"
#include "common/base/options.h"
#include "common/formats/file.h"
#include "kernels/base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    POLL_MILLISECONDS = 50,
    STOP_SECONDS = 10,
    EXIT_CANNOT_RUN = 127,
};

static ts_status find_program(const char *program, char path[PATH_MAX]) {
    char folder[PATH_MAX];
    if (realpath("/proc/self/exe", folder) == NULL) {
        return TS_FAIL(TS_UNAVAILABLE, "cannot find %s: /proc/self/exe: %s", program, strerror(errno));
    }
    *strrchr(folder, '/') = '\0';
    TS_TRY(ts_path_join(folder, program, path));
    if (access(path, X_OK) != 0) {
        return TS_FAIL(TS_NOT_FOUND, "%s: %s; it belongs beside treespec", path, strerror(errno));
    }
    return TS_OK;
}

/* A service gets its options on its command line. It would read this process's variables differently: both services
 * would listen on TREESPEC_METRICS, for one. */
static void drop_option_variables(void) {
    char **kept = environ;
    for (char **entry = environ; *entry != NULL; entry++) {
        if (!ts_starts_with(*entry, TS_OPTION_VARIABLE_PREFIX)) {
            *kept++ = *entry;
        }
    }
    *kept = NULL;
}

static _Noreturn void become_child(const char *path, char *const *arguments, int output, pid_t parent) {
    /* In a group of its own it misses the terminal's Ctrl-C, so the parent decides the order of stopping. It must still
     * be able to log to that terminal. */
    setpgid(0, 0);
    signal(SIGTTOU, SIG_IGN);
    drop_option_variables();
    if (ts_fork_tie_to_parent(parent) && dup2(output, STDOUT_FILENO) >= 0) {
        execv(path, arguments);
    }
    _exit(EXIT_CANNOT_RUN);
}

static ts_status spawn(ts_child *child, char *const *arguments) {
    char path[PATH_MAX];
    TS_TRY(find_program(child->program, path));
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return TS_FAIL(TS_EXHAUSTED, "cannot start %s: %s", path, strerror(errno));
    }
    /* If a parent left this ignored, the child's exit code would be lost. */
    signal(SIGCHLD, SIG_DFL);
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        become_child(path, arguments, ends[1], parent);
    }
    ts_status status = pid < 0 ? TS_FAIL(TS_EXHAUSTED, "cannot start %s: %s", path, strerror(errno)) : TS_OK;
    close(ends[1]);
    if (status != TS_OK) {
        close(ends[0]);
        return status;
    }
    child->pid = pid;
    child->output = ends[0];
    return TS_OK;
}

/* Returns whether the child ended within `seconds`. */
static bool reap(ts_child *child, double seconds) {
    if (child->pid != 0 && ts_fork_await(child->pid, 0, ts_clock_seconds() + seconds, &child->wait_status)) {
        child->pid = 0;
        close(child->output);
    }
    return child->pid == 0;
}

ts_status ts_child_check(ts_child *child, double seconds) {
    if (!reap(child, seconds)) {
        return TS_OK;
    }
    if (WIFSIGNALED(child->wait_status)) {
        int number = WTERMSIG(child->wait_status);
        return TS_FAIL(TS_UNAVAILABLE, "%s died of signal %d (%s)", child->program, number, strsignal(number));
    }
    return TS_FAIL(TS_UNAVAILABLE, "%s exited with code %d", child->program, WEXITSTATUS(child->wait_status));
}

static ts_status explain_failed_start(ts_child *child) {
    if (!reap(child, STOP_SECONDS)) {
        return TS_FAIL(TS_INTERNAL, "%s closed its output without listening", child->program);
    }
    bool reported = WIFEXITED(child->wait_status) && WEXITSTATUS(child->wait_status) == EXIT_FAILURE;
    return reported ? TS_FAIL(TS_UNAVAILABLE, "%s", "") : ts_child_check(child, 0);
}

/* Gives one line, without its ending, and cut to fit. There is no deadline: a large model loads for minutes. */
static ts_status read_line(ts_child *child, ts_child *needed, char line[TS_CHILD_LINE_BYTES]) {
    for (size_t bytes = 0; ts_process_signal == 0;) {
        if (poll(&(struct pollfd){.fd = child->output, .events = POLLIN}, 1, POLL_MILLISECONDS) <= 0) {
            TS_TRY(needed != NULL ? ts_child_check(needed, 0) : TS_OK);
            continue;
        }
        if (read(child->output, &line[bytes], 1) != 1) {
            return explain_failed_start(child);
        }
        if (line[bytes] == '\n') {
            line[bytes] = '\0';
            return TS_OK;
        }
        bytes += bytes + 1 < TS_CHILD_LINE_BYTES;
    }
    return TS_FAIL(TS_CANCELLED, "interrupted");
}

ts_status ts_child_await(ts_child *child, const char *prefix, ts_child *needed, char rest[TS_CHILD_LINE_BYTES]) {
    /* A library in the child may print lines of its own first. */
    char line[TS_CHILD_LINE_BYTES];
    size_t skipped = strlen(prefix);
    do {
        TS_TRY(read_line(child, needed, line));
    } while (!ts_starts_with(line, prefix));
    memcpy(rest, line + skipped, strlen(line + skipped) + 1);
    return TS_OK;
}

ts_status ts_child_start(ts_child *child, char *const *arguments, ts_child *needed) {
    *child = (ts_child){.program = arguments[0]};
    TS_TRY(spawn(child, arguments));
    return ts_child_await(child, TS_LISTENING_PREFIX, needed, child->address);
}

ts_status ts_child_run(char *const *arguments) {
    ts_child child = {.program = arguments[0]};
    TS_TRY(spawn(&child, arguments));
    char ignored[TS_CHILD_LINE_BYTES]; /* A library in the child may print. */
    while (read(child.output, ignored, sizeof ignored) > 0) {
    }
    reap(&child, INFINITY);
    return child.wait_status == 0 ? TS_OK : explain_failed_start(&child);
}

bool ts_child_stop(ts_child *child) {
    if (child->pid == 0) {
        return true;
    }
    /* One that is still loading has nothing to finish. */
    bool listening = child->address[0] != '\0';
    kill(child->pid, listening ? SIGINT : SIGKILL);
    if (!reap(child, STOP_SECONDS)) {
        kill(child->pid, SIGKILL);
        reap(child, STOP_SECONDS);
        return false;
    }
    return !listening || child->wait_status == 0;
}
