/* This process's place among those that share one target. */
#ifndef TS_VERIFIER_SVC_RANKS_H
#define TS_VERIFIER_SVC_RANKS_H

#include "kernels/device.h"

typedef struct ts_ranks {
    int rank, count;
    /* Queues, on `device`, the replacement of `values` by their sum over all ranks. The exactness rule needs the sum
     * taken in rank order. Never called when `count` is 1. */
    void (*sum)(void *context, ts_device *device, float *values, size_t count);
    void *context;
} ts_ranks;

#define TS_SINGLE_RANK ((ts_ranks){.count = 1})

#endif
