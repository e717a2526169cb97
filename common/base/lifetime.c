#include "common/base/lifetime.h"

#include "kernels/base/clock.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <unistd.h>

/* Atomic, since the handler may run on any thread. */
static atomic_bool serving, stopping, hurried;

static void on_signal(int number) {
    if (!serving) {
        _exit(0);
    }
    hurried = stopping || number == SIGINT;
    stopping = true;
}

void ts_lifetime_loading(void) {
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    /* A service outlives whatever reads its log. */
    signal(SIGPIPE, SIG_IGN);
}

void ts_lifetime_serving(void) {
    serving = true;
}

bool ts_lifetime_stopping(void) {
    return stopping;
}

bool ts_lifetime_overdue(int drain_seconds) {
    static double deadline;
    if (deadline == 0) {
        deadline = ts_clock_seconds() + drain_seconds;
    }
    return hurried || ts_clock_seconds() >= deadline;
}
