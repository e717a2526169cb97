/* Where a device's time goes, and what it has to read, by operation. For benchmarks.
 *
 * A pass is the work queued between ts_trace_begin and ts_trace_end. In a timed pass each operation's first kernel
 * writes the device's clock as it begins, and the operation lasts until the next one begins; so graphs are replayed and
 * launches overlap as they do without a trace. A copy counts towards the operation before it, and of two operations
 * that run side by side the later gets the time. */
#ifndef TS_KERNELS_PROFILE_TRACE_H
#define TS_KERNELS_PROFILE_TRACE_H

#include "kernels/ops.h"

typedef struct ts_trace ts_trace;

typedef enum ts_trace_mode {
    TS_TRACE_REHEARSE, /* records the graphs of the timed passes that follow, and adds to no total */
    TS_TRACE_TIME,
    TS_TRACE_COUNT, /* counts bytes and experts; it uses no graph, and waits for the device again and again */
} ts_trace_mode;

enum {
    TS_TRACE_NAME_BYTES = 48,
    TS_TRACE_MAX_NAMES = 96
};

/* All the calls that have one name, such as "norm" or "experts 512x7168 int4". */
typedef struct ts_trace_operation {
    char name[TS_TRACE_NAME_BYTES];
    long timed_calls, counted_calls;
    double seconds; /* of the timed calls */
    double bytes;   /* of matrices and cache, that the counted calls had to read */
} ts_trace_operation;

/* Sums over the passes since the trace was cleared. */
typedef struct ts_trace_totals {
    int count;
    ts_trace_operation operations[TS_TRACE_MAX_NAMES]; /* in order of first appearance */
    double bytes;                                      /* as an operation's, but with each matrix once a pass */
    /* Over the counted routings, one for each layer of experts in each pass. */
    long routings;
    double touched_experts;
    double expected_experts; /* had each row chosen uniformly and independently */
    double worst_spread;     /* the least ratio of those two in any one routing */
} ts_trace_totals;

/* The device must outlive the trace. */
ts_status ts_trace_create(ts_device *device, ts_trace **out);
void ts_trace_destroy(ts_trace *trace); /* NULL is allowed */

/* Between two clearings, passes that replay graphs must all queue the same operations. */
void ts_trace_clear(ts_trace *trace);
void ts_trace_begin(ts_trace *trace, ts_trace_mode mode);
ts_status ts_trace_end(ts_trace *trace); /* syncs the device */
const ts_trace_totals *ts_trace_read(const ts_trace *trace);

/* For ops.c, just before it queues an operation. They do nothing outside a pass. */
void ts_trace_note(ts_device *device, const char *name);
void ts_trace_note_product(ts_device *device, const ts_matrix *matrix, const ts_routing *routing /* or NULL */);
void ts_trace_note_pair(ts_device *device, const ts_matrix *first, const ts_matrix *second);
void ts_trace_note_attention(ts_device *device, const ts_attention_params *params);
void ts_trace_note_routing(ts_device *device, const ts_routing *routing); /* after it is queued */

#endif
