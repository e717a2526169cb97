/* A pool that runs the numbered tasks of one job at a time. */
#ifndef TS_KERNELS_CPU_THREADS_H
#define TS_KERNELS_CPU_THREADS_H

#include "kernels/base/status.h"

typedef struct ts_threads ts_threads;
typedef void ts_task(const void *context, int index);

/* `count` includes the caller's own thread. */
ts_status ts_threads_create(int count, ts_threads **out);
void ts_threads_destroy(ts_threads *threads);

/* Runs tasks 0 to count - 1 and returns when all are done. `work` is roughly their multiply-adds in all: a small job
 * stays on the calling thread. */
void ts_threads_run(ts_threads *threads, int count, double work, ts_task *task, const void *context);

#endif
