/* Lays sequences out as a ts_batch, as awkwardly as the contract allows: shuffled pages with unused ones among them,
 * absurd entries between the page lists, and padding rows and spans. */
#ifndef TS_TESTS_SUPPORT_BATCHES_H
#define TS_TESTS_SUPPORT_BATCHES_H

#include "kernels/batch.h"
#include "tests/support/harness.h"

typedef struct span_plan {
    int prefix;
    int rows;               /* 0 makes a padding span */
    const int32_t *parents; /* [rows], or NULL for a chain */
    const int32_t *tokens;  /* [rows], or NULL for zeros */
    int outputs;            /* of a chain */
    float temperature;
    uint64_t seed;
} span_plan;

/* `batch` is on the device, and the rest on the host. Span i comes from plan i. */
typedef struct test_batch {
    ts_batch batch;
    const ts_span *spans;
    const int32_t *pages;
    int slots; /* in a layer of the cache */
    int outputs;
    const int32_t *output_rows; /* [outputs] */
} test_batch;

/* With `padded`, rows that no span covers lie between and after the spans, padding spans follow the last, and
 * max_context is generous. The layout is not run. */
test_batch make_batch(const span_plan *plans, int count, bool padded);

/* Where index `index` of a span's sequence lies in a layer of the cache. */
int slot_of(const test_batch *batch, int span, int index);

/* A tree that branches, and has some depth. */
int32_t *random_parents(int nodes);
int depth_of(const int32_t *parents, int node);

#endif
