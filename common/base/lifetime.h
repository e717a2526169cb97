/* How a service's process ends on SIGTERM or SIGINT: always with exit code 0. */
#ifndef TS_COMMON_BASE_LIFETIME_H
#define TS_COMMON_BASE_LIFETIME_H

#include <stdbool.h>

enum {
    TS_DEFAULT_DRAIN_SECONDS = 30
};

/* From now on a signal ends the process at once. For loading, which can take minutes and has nothing to save. */
void ts_lifetime_loading(void);

/* Leaves those signals to a thread that waits for them, and keeps them from the caller and the threads that it starts
 * later. Call it after the process's last fork. A handler can be lost: ThreadSanitizer puts one off, at times for good.
 */
void ts_lifetime_watch(void);

/* From now on a signal only sets ts_lifetime_stopping. */
void ts_lifetime_serving(void);

bool ts_lifetime_stopping(void);

/* For a process that is stopping: it should give up its open calls now. That is so after SIGINT, after a second
 * SIGTERM, and `drain_seconds` after this was first asked. For one thread. */
bool ts_lifetime_overdue(int drain_seconds);

/* A second service may run in the process, as a guest. On the thread that calls this, signals mean nothing, and the
 * functions above say to stop, at once, only after the guest is dismissed. */
void ts_lifetime_become_guest(void);
bool ts_lifetime_is_guest(void);
void ts_lifetime_dismiss_guest(void);

#endif
