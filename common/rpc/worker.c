#include "common/rpc/worker.h"

#include "common/rpc/waker.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct ts_worker {
    ts_waker *waker;
    pthread_mutex_t lock; /* It guards what follows, and the jobs' own state. */
    pthread_cond_t changed;
    ts_job *queue;
    bool stopping;
    int thread_count;
    pthread_t threads[];
};

/* The lock is held before and after. */
static void run_first(ts_worker *worker) {
    ts_job *job = worker->queue;
    job->started = true;
    worker->queue = job->next;
    pthread_mutex_unlock(&worker->lock);
    job->run(job->context);

    pthread_mutex_lock(&worker->lock);
    job->done = true;
    bool discarded = job->discarded;
    pthread_mutex_unlock(&worker->lock);
    if (discarded) {
        job->destroy(job->context);
    } else {
        ts_waker_ring(worker->waker);
    }
    pthread_mutex_lock(&worker->lock);
}

static void *work(void *context) {
    ts_worker *worker = context;
    pthread_mutex_lock(&worker->lock);
    while (!worker->stopping) {
        if (worker->queue != NULL) {
            run_first(worker);
        } else {
            pthread_cond_wait(&worker->changed, &worker->lock);
        }
    }
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

/* Ending the loop's wait is enough, since the owners poll their jobs after each event. */
static void on_wake(void *context) {
    (void)context;
}

ts_status ts_worker_create(ts_loop *loop, int threads, ts_worker **out) {
    ts_worker *worker = calloc(1, sizeof *worker + threads * sizeof(pthread_t));
    if (worker == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    worker->waker = ts_waker_create(loop, on_wake, NULL);
    pthread_mutex_init(&worker->lock, NULL);
    pthread_cond_init(&worker->changed, NULL);
    for (; worker->thread_count < threads; worker->thread_count++) {
        int error = pthread_create(&worker->threads[worker->thread_count], NULL, work, worker);
        if (error != 0) {
            ts_worker_destroy(worker);
            return TS_FAIL(TS_EXHAUSTED, "cannot start a thread: %s", strerror(error));
        }
    }
    *out = worker;
    return TS_OK;
}

/* The link in the queue that points to `job`, or the queue's end if there is none. */
static ts_job **find_link(ts_worker *worker, const ts_job *job) {
    ts_job **link = &worker->queue;
    while (*link != NULL && *link != job) {
        link = &(*link)->next;
    }
    return link;
}

void ts_worker_post(ts_worker *worker, ts_job *job) {
    pthread_mutex_lock(&worker->lock);
    *find_link(worker, NULL) = job;
    pthread_cond_signal(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
}

bool ts_worker_is_done(ts_worker *worker, const ts_job *job) {
    pthread_mutex_lock(&worker->lock);
    bool done = job->done;
    pthread_mutex_unlock(&worker->lock);
    return done;
}

void ts_worker_discard(ts_worker *worker, ts_job *job) {
    pthread_mutex_lock(&worker->lock);
    bool is_running = job->started && !job->done;
    job->discarded = true;
    if (!job->started) {
        *find_link(worker, job) = job->next;
    }
    pthread_mutex_unlock(&worker->lock);
    if (!is_running) {
        job->destroy(job->context);
    }
}

void ts_worker_destroy(ts_worker *worker) {
    if (worker == NULL) {
        return;
    }
    pthread_mutex_lock(&worker->lock);
    worker->stopping = true;
    pthread_cond_broadcast(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
    for (int i = 0; i < worker->thread_count; i++) {
        pthread_join(worker->threads[i], NULL);
    }
    ts_waker_destroy(worker->waker);
    pthread_cond_destroy(&worker->changed);
    pthread_mutex_destroy(&worker->lock);
    free(worker);
}
