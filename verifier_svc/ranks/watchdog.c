#include "verifier_svc/ranks/watchdog.h"

#include "common/base/lifetime.h"
#include "kernels/base/clock.h"
#include "verifier_svc/ranks/sockets.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

enum {
    HEARTBEAT_MILLISECONDS = 100
};

/* In seconds. */
static const double LONGEST_TICK = 0.5; /* more than this between turns, and this process was itself held up */
static const double FOLLOWER_DELAY = 1; /* rank 0 sees every rank, so its account of a hang should come first */
static const double NEWS_DELAY = 0.5;   /* how long an error waits for news of the fault that may have caused it */
static const double GPU_NEWS_DELAY =
    5; /* a dying process may close its heartbeat last, after a slow release of its GPU */
static const double PARTING_TIME = 0.5;   /* for the peers to take the verdict */
static const double TIME_TO_REPORT = 1.5; /* for the main thread to fail its calls */

struct ts_watchdog {
    ts_watchdog_setup setup;
    pthread_t thread;
    int alarm, dismissal; /* events */
    _Atomic(const ts_section *) section;
    atomic_uint sections_entered;
    atomic_size_t loaded, others_loaded;
    atomic_bool serving;

    pthread_mutex_t lock; /* over writing these three; `last` does not change once there is a verdict */
    ts_device *device;
    _Atomic ts_verdict verdict;
    ts_heartbeat last;

    /* The thread's own. Its clock runs only while the process does, so a group that is suspended together survives. */
    ts_heartbeat_peers peers;
    double clock;
    double heard_at[TS_MAX_RANKS]; /* by peer */
    unsigned timed_section;
    double section_began;
};

static void decide(ts_watchdog *self, ts_verdict verdict, const ts_heartbeat *last) {
    pthread_mutex_lock(&self->lock);
    if (self->verdict == TS_RUNNING) {
        self->last = *last;
        self->verdict = verdict;
        if (verdict != TS_STOPPED && self->device != NULL) {
            ts_device_abandon(self->device);
        }
        eventfd_write(self->alarm, 1);
    }
    pthread_mutex_unlock(&self->lock);
}

/* The thread's error message, as a fault. */
static ts_heartbeat fault_of(int failed_rank) {
    ts_heartbeat heartbeat = {.verdict = TS_FAULT, .failed_rank = failed_rank};
    snprintf(heartbeat.cause, sizeof heartbeat.cause, "%s", ts_error_message());
    return heartbeat;
}

static void trip(ts_watchdog *self) {
    const ts_section *section = self->section;
    if (section != NULL && section->needs_advice) {
        char advice[TS_ADVICE_BYTES];
        ts_collective_advice(ts_device_describe(self->device)->kind, self->setup.ranks, advice);
        ts_error_set("%s; %s", ts_error_message(), advice);
    }
    ts_heartbeat last = fault_of(TS_NO_RANK);
    decide(self, TS_FAULT, &last);
}

static ts_status hear_peers(ts_watchdog *self) {
    size_t loaded = 0;
    for (int i = 0; i < self->peers.count; i++) {
        ts_heartbeat_peer *peer = &self->peers.peers[i];
        if (ts_heartbeat_receive(peer)) {
            self->heard_at[i] = self->clock;
        }
        int32_t verdict = peer->latest.verdict;
        if (verdict != TS_RUNNING) {
            bool asked_to_stop = peer->rank == 0 && (verdict == TS_STOPPED || verdict == TS_INTERRUPTED);
            decide(self, asked_to_stop ? (ts_verdict)verdict : TS_FAULT, &peer->latest);
        } else if (peer->closed) {
            return TS_FAIL(TS_UNAVAILABLE, "rank %d has died", peer->rank);
        }
        loaded += peer->latest.loaded_bytes;
    }
    self->others_loaded = loaded;
    return TS_OK;
}

static ts_status check_deadlines(ts_watchdog *self) {
    const ts_section *section = self->section;
    unsigned entered = self->sections_entered;
    if (entered != self->timed_section) {
        self->timed_section = entered;
        self->section_began = self->clock;
    }
    int timeout = self->setup.timeout;
    bool overdue =
        section != NULL && self->clock - self->section_began > timeout + (self->setup.rank > 0) * FOLLOWER_DELAY;
    for (int i = 0; i < self->peers.count; i++) {
        /* A rank that fell silent during the section is the reason that it is overdue. */
        double silence = self->clock - self->heard_at[i];
        if (silence > (overdue ? timeout / 2.0 : timeout)) {
            return TS_FAIL(TS_UNAVAILABLE, "rank %d has been silent for %.0f s", self->peers.peers[i].rank, silence);
        }
    }
    return overdue ? TS_FAIL(TS_UNAVAILABLE, "%s took more than %d s (--rank-timeout)", section->name, timeout) : TS_OK;
}

/* Only rank 0 may end the group without a fault. */
static void obey_signal(ts_watchdog *self) {
    ts_heartbeat last = {.verdict = self->setup.rank == 0 ? TS_INTERRUPTED : TS_FAULT, .failed_rank = TS_NO_RANK};
    snprintf(last.cause, sizeof last.cause, "rank %d was told to stop", self->setup.rank);
    decide(self, TS_INTERRUPTED, &last);
}

static void watch(ts_watchdog *self) {
    double then = ts_clock_seconds();
    double next_pulse = 0;
    while (self->verdict == TS_RUNNING) {
        if (self->clock >= next_pulse) {
            ts_heartbeat_send(&self->peers, &(ts_heartbeat){.loaded_bytes = self->loaded});
            next_pulse = self->clock + HEARTBEAT_MILLISECONDS * 1e-3;
        }
        ts_heartbeat_wait(&self->peers, self->alarm, HEARTBEAT_MILLISECONDS);
        double now = ts_clock_seconds();
        self->clock += fmin(now - then, LONGEST_TICK);
        then = now;
        if (ts_lifetime_stopping() && !self->serving) {
            obey_signal(self);
        } else if (hear_peers(self) != TS_OK || check_deadlines(self) != TS_OK) {
            trip(self);
        }
    }
}

static void *run(void *context) {
    ts_watchdog *self = context;
    watch(self);
    ts_heartbeat_part(&self->peers, &self->last, PARTING_TIME);
    bool orderly = self->verdict == TS_STOPPED;
    if (ts_socket_wait(self->dismissal, POLLIN, ts_patience_for(orderly ? self->setup.timeout : TIME_TO_REPORT)) !=
        TS_OK) {
        ts_error_set("rank %d could not shut down within %d s", self->setup.rank, self->setup.timeout);
        self->setup.quit(self->setup.context, ts_watchdog_verdict(self) != TS_INTERRUPTED);
    }
    return NULL;
}

static void release(ts_watchdog *self) {
    ts_socket_close(&self->alarm);
    ts_socket_close(&self->dismissal);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

ts_status ts_watchdog_create(const ts_watchdog_setup *setup, ts_watchdog **out) {
    ts_watchdog *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    self->setup = *setup;
    self->alarm = eventfd(0, EFD_CLOEXEC);
    self->dismissal = eventfd(0, EFD_CLOEXEC);
    pthread_mutex_init(&self->lock, NULL);
    ts_heartbeat_peers_init(&self->peers, setup->links, setup->rank);
    *out = self;
    if (self->alarm < 0 || self->dismissal < 0 || pthread_create(&self->thread, NULL, run, self) != 0) {
        release(self);
        *out = NULL;
        return TS_FAIL(TS_EXHAUSTED, "cannot start the watchdog: out of threads or file descriptors");
    }
    ts_lifetime_serving();
    return TS_OK;
}

void ts_watchdog_destroy(ts_watchdog *self) {
    if (self != NULL) {
        eventfd_write(self->dismissal, 1);
        pthread_join(self->thread, NULL);
        release(self);
    }
}

void ts_watchdog_guard(ts_watchdog *self, ts_device *device) {
    if (self != NULL) {
        pthread_mutex_lock(&self->lock);
        self->device = device;
        if (self->verdict != TS_RUNNING) {
            ts_device_abandon(device);
        }
        pthread_mutex_unlock(&self->lock);
    }
}

void ts_watchdog_serve(ts_watchdog *self) {
    if (self != NULL) {
        self->serving = true;
    }
}

void ts_watchdog_enter(ts_watchdog *self, const ts_section *section) {
    if (self != NULL) {
        self->sections_entered++; /* first, so that a new section is never seen with the last one's start */
        self->section = section;
    }
}

void ts_watchdog_set_loaded(ts_watchdog *self, size_t bytes) {
    if (self != NULL) {
        self->loaded = bytes;
    }
}

size_t ts_watchdog_others_loaded(const ts_watchdog *self) {
    return self != NULL ? self->others_loaded : 0;
}

int ts_watchdog_alarm(const ts_watchdog *self) {
    return self != NULL ? self->alarm : TS_NO_SOCKET;
}

ts_verdict ts_watchdog_verdict(const ts_watchdog *self) {
    ts_verdict verdict = self != NULL ? self->verdict : TS_RUNNING;
    if (verdict != TS_FAULT) {
        return verdict;
    }
    int failed = self->last.failed_rank;
    if (failed == TS_NO_RANK || (failed == 0 && self->setup.rank == 0)) {
        ts_error_set("%s", self->last.cause);
    } else {
        ts_error_set("rank %d: %s", failed, self->last.cause);
    }
    return verdict;
}

ts_verdict ts_watchdog_conclude(ts_watchdog *self, ts_status status) {
    if (self == NULL) {
        return status == TS_OK ? TS_STOPPED : TS_FAULT;
    }
    ts_heartbeat last = status == TS_OK ? (ts_heartbeat){.verdict = TS_STOPPED} : fault_of(self->setup.rank);
    if (status == TS_UNAVAILABLE || status == TS_INTERNAL) {
        bool on_gpu = self->device != NULL && ts_device_describe(self->device)->kind == TS_DEVICE_CUDA;
        ts_socket_wait(self->alarm, POLLIN, ts_patience_for(on_gpu ? GPU_NEWS_DELAY : NEWS_DELAY));
    }
    decide(self, (ts_verdict)last.verdict, &last);
    return ts_watchdog_verdict(self);
}
