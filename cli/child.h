/* One service as a child process, which cannot outlive this one. For the main thread only.
 *
 * A service prints one line, "listening on HOST:PORT", on standard output once it is ready. If it cannot start, it logs
 * the cause and exits with code 1. SIGTERM makes it finish its calls first, and SIGINT does not; after either it
 * exits with code 0. */
#ifndef TS_CLI_CHILD_H
#define TS_CLI_CHILD_H

#include "kernels/base/status.h"

#include <stdbool.h>
#include <sys/types.h>

#define TS_LISTENING_PREFIX "listening on "
#define TS_METRICS_PREFIX "metrics on "

enum {
    TS_CHILD_LINE_BYTES = 512
};

/* A zeroed one is not running. */
typedef struct ts_child {
    const char *program;
    pid_t pid;  /* 0 once it has been reaped */
    int output; /* the read end of its standard output */
    int wait_status;
    char address[TS_CHILD_LINE_BYTES]; /* empty until it listens */
} ts_child;

/* Runs arguments[0], a program beside this one, and waits until it listens, or until `needed`, which may be NULL, ends.
 * Fails with TS_CANCELLED after a signal, and with an empty message if the child has logged its own. Call ts_child_stop
 * whatever the outcome. */
ts_status ts_child_start(ts_child *child, char *const *arguments, ts_child *needed);

/* Runs such a program to its end, which must be exit code 0. Fails as ts_child_start, but leaves signals as they are.
 */
ts_status ts_child_run(char *const *arguments);

/* Waits for the child to print a line that starts with `prefix`, and gives the rest of it. Fails as ts_child_start. */
ts_status ts_child_await(ts_child *child, const char *prefix, ts_child *needed, char rest[TS_CHILD_LINE_BYTES]);

/* Waits up to `seconds` for the child to end, and fails, saying how, if it has. */
ts_status ts_child_check(ts_child *child, double seconds);

/* Stops the child at once if it runs. Returns false if it had to be killed, or did not exit with code 0 when asked to.
 */
bool ts_child_stop(ts_child *child);

#endif
