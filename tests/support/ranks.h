/* Runs a function as several ranks: threads, each with a CPU device, joined by the real collective. */
#ifndef TS_TESTS_SUPPORT_RANKS_H
#define TS_TESTS_SUPPORT_RANKS_H

#include "kernels/collective.h"

typedef void rank_body(void *context, ts_device *device, int rank, int ranks, ts_collective *collective);

/* Returns when all have. A body must not use the harness, which belongs to the main thread. */
void run_as_ranks(int ranks, rank_body *body, void *context);

/* Ends the program on a failure: cmocka cannot fail a test from another thread, and the other ranks would wait. */
void must(ts_status status);

#endif
