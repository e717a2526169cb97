/* A fork-join thread pool. Workers spin just long enough to bridge the gap between two operations of a step, then
 * sleep. OpenMP's pools spin for milliseconds, which starves the other service when both share a machine's cores. */
#include "kernels/cpu/threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    IDLE_YIELDS = 200,             /* about 50 us */
    SMALLEST_SHARED_WORK = 100000, /* multiply-adds; about 5 us */
};

struct ts_threads {
    pthread_mutex_t lock;
    pthread_cond_t job_posted;
    atomic_uint jobs_posted; /* written under the lock */
    bool open;               /* workers may still join the current job */
    bool stopping;

    ts_task *task;
    const void *context;
    int task_count;
    atomic_int next_task;
    atomic_int busy_workers;

    int worker_count;
    pthread_t workers[];
};

static void run_tasks(ts_threads *threads) {
    for (int index; (index = atomic_fetch_add(&threads->next_task, 1)) < threads->task_count;) {
        threads->task(threads->context, index);
    }
}

static void *work_until_stopped(void *argument) {
    ts_threads *threads = argument;
    unsigned seen = 0;
    for (bool stopping = false; !stopping;) {
        for (int i = 0; i < IDLE_YIELDS && atomic_load(&threads->jobs_posted) == seen; i++) {
            sched_yield();
        }
        pthread_mutex_lock(&threads->lock);
        while (atomic_load(&threads->jobs_posted) == seen) {
            pthread_cond_wait(&threads->job_posted, &threads->lock);
        }
        seen = atomic_load(&threads->jobs_posted);
        stopping = threads->stopping;
        bool joined = threads->open;
        atomic_fetch_add(&threads->busy_workers, joined);
        pthread_mutex_unlock(&threads->lock);
        if (joined) {
            run_tasks(threads);
            atomic_fetch_sub(&threads->busy_workers, 1);
        }
    }
    return NULL;
}

/* Wakes the workers, for the current job or to stop. */
static void post(ts_threads *threads, bool stopping) {
    pthread_mutex_lock(&threads->lock);
    threads->open = !stopping;
    threads->stopping = stopping;
    atomic_fetch_add(&threads->jobs_posted, 1);
    pthread_mutex_unlock(&threads->lock);
    pthread_cond_broadcast(&threads->job_posted);
}

ts_status ts_threads_create(int count, ts_threads **out) {
    ts_threads *threads = calloc(1, sizeof *threads + (size_t)count * sizeof(pthread_t));
    if (threads == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    pthread_mutex_init(&threads->lock, NULL);
    pthread_cond_init(&threads->job_posted, NULL);

    /* Workers inherit this mask, which leaves signals to the program's own threads. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = 0;
    while (error == 0 && threads->worker_count < count - 1) {
        error = pthread_create(&threads->workers[threads->worker_count], NULL, work_until_stopped, threads);
        threads->worker_count += error == 0;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error != 0) {
        ts_threads_destroy(threads);
        return TS_FAIL(TS_EXHAUSTED, "cannot start %d threads: %s", count, strerror(error));
    }
    *out = threads;
    return TS_OK;
}

void ts_threads_destroy(ts_threads *threads) {
    post(threads, true);
    for (int i = 0; i < threads->worker_count; i++) {
        pthread_join(threads->workers[i], NULL);
    }
    pthread_cond_destroy(&threads->job_posted);
    pthread_mutex_destroy(&threads->lock);
    free(threads);
}

void ts_threads_run(ts_threads *threads, int count, double work, ts_task *task, const void *context) {
    threads->task = task;
    threads->context = context;
    threads->task_count = count;
    atomic_store(&threads->next_task, 0);
    if (threads->worker_count == 0 || count < 2 || work < SMALLEST_SHARED_WORK) {
        run_tasks(threads);
        return;
    }
    post(threads, false);
    run_tasks(threads);

    /* Closing the job means that a worker which has not yet woken is never waited for. */
    pthread_mutex_lock(&threads->lock);
    threads->open = false;
    pthread_mutex_unlock(&threads->lock);
    while (atomic_load(&threads->busy_workers) > 0) {
        sched_yield();
    }
}
