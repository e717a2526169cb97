#include "common/rpc/stand_in.h"

#include <grpc/grpc.h>
#include <grpc/support/alloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

enum {
    REST_NANOSECONDS = 500000000,
    NANOSECONDS_A_SECOND = 1000000000,
    POLL_MILLISECONDS = 10,
};

struct ts_stand_in {
    pthread_t thread;
    /* Nothing ever completes on it. On Linux all queues share one epoll set, so waiting on it serves every socket. */
    grpc_completion_queue *queue;
    sem_t alarm;
    atomic_bool dismissed, ending;
};

static void rest(ts_stand_in *self) {
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    end.tv_nsec += REST_NANOSECONDS;
    end.tv_sec += end.tv_nsec / NANOSECONDS_A_SECOND;
    end.tv_nsec %= NANOSECONDS_A_SECOND;
    sem_timedwait(&self->alarm, &end);
}

static void *run(void *context) {
    ts_stand_in *self = context;
    while (!self->ending) {
        if (atomic_exchange(&self->dismissed, false)) {
            rest(self);
        } else {
            grpc_completion_queue_next(self->queue, gpr_time_from_millis(POLL_MILLISECONDS, GPR_TIMESPAN), NULL);
        }
    }
    return NULL;
}

ts_stand_in *ts_stand_in_create(void) {
    ts_stand_in *self = gpr_zalloc(sizeof *self);
    self->queue = grpc_completion_queue_create_for_next(NULL);
    self->dismissed = true;
    sem_init(&self->alarm, 0, 0);
    /* The thread inherits the mask, so signals go on interrupting the caller. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&self->thread, NULL, run, self) != 0) {
        abort(); /* as gRPC does without its own threads */
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return self;
}

void ts_stand_in_destroy(ts_stand_in *stand_in) {
    stand_in->ending = true;
    sem_post(&stand_in->alarm);
    pthread_join(stand_in->thread, NULL);
    sem_destroy(&stand_in->alarm);
    grpc_completion_queue_destroy(stand_in->queue);
    gpr_free(stand_in);
}

void ts_stand_in_dismiss(ts_stand_in *stand_in) {
    atomic_store_explicit(&stand_in->dismissed, true, memory_order_relaxed);
}
