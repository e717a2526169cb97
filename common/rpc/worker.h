/* A worker: threads with one first-in, first-out queue. It does slow work for the event loop's thread and wakes that
 * loop after each job. These functions are for the loop's thread, and only the last waits for a job. */
#ifndef TS_COMMON_RPC_WORKER_H
#define TS_COMMON_RPC_WORKER_H

#include "common/rpc/loop.h"
#include "kernels/base/status.h"

#include <stdatomic.h>

typedef struct ts_worker ts_worker;

/* The owner sets the first three members. From its posting until it is done, what `run` uses is the worker's alone. */
typedef struct ts_job {
    void (*run)(void *context);
    void (*destroy)(void *context); /* Any of the threads may call it. It may free the job itself. */
    void *context;

    struct ts_job *next;
    bool started, done;
    atomic_bool discarded; /* A long run may read it, and end early. */
} ts_job;

/* The loop must outlive the worker. */
ts_status ts_worker_create(ts_loop *loop, int threads, ts_worker **out);

void ts_worker_post(ts_worker *worker, ts_job *job);
bool ts_worker_is_done(ts_worker *worker, const ts_job *job);

/* Every posted job ends here. It is destroyed at once, whether or not it has run, or else as soon as its run ends. */
void ts_worker_discard(ts_worker *worker, ts_job *job);

/* Call once all of its jobs are discarded. NULL is allowed. */
void ts_worker_destroy(ts_worker *worker);

#endif
