#include "common/base/lifetime.h"

#include "kernels/base/clock.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <unistd.h>

/* Atomic, since the handler may run on any thread. */
static atomic_bool serving, stopping, hurried, guest_dismissed;
static _Thread_local bool is_guest;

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

static void *await_signals(void *context) {
    for (int number; sigwait(context, &number) == 0;) {
        on_signal(number);
    }
    return NULL;
}

void ts_lifetime_watch(void) {
    static sigset_t watched;
    static atomic_bool is_watching;
    if (atomic_exchange(&is_watching, true)) {
        return;
    }
    sigemptyset(&watched);
    sigaddset(&watched, SIGTERM);
    sigaddset(&watched, SIGINT);
    pthread_sigmask(SIG_BLOCK, &watched, NULL);
    pthread_t thread;
    if (pthread_create(&thread, NULL, await_signals, &watched) == 0) {
        pthread_detach(thread);
    } else {
        pthread_sigmask(SIG_UNBLOCK, &watched, NULL);
    }
}

void ts_lifetime_serving(void) {
    if (!is_guest) {
        serving = true;
    }
}

bool ts_lifetime_stopping(void) {
    return is_guest ? guest_dismissed : stopping;
}

bool ts_lifetime_overdue(int drain_seconds) {
    static _Thread_local double deadline;
    if (deadline == 0) {
        deadline = ts_clock_seconds() + drain_seconds;
    }
    return is_guest || hurried || ts_clock_seconds() >= deadline;
}

void ts_lifetime_become_guest(void) {
    is_guest = true;
}

bool ts_lifetime_is_guest(void) {
    return is_guest;
}

void ts_lifetime_dismiss_guest(void) {
    guest_dismissed = true;
}
