/* Tools for benchmarks: the device's own clock, its memory's speed, and cuBLAS to compare with. */
#ifndef TS_KERNELS_PROFILE_MEASURE_H
#define TS_KERNELS_PROFILE_MEASURE_H

#include "kernels/device.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    TS_TIMED_REPLAYS = 15
};

typedef struct ts_timing {
    double median, least; /* seconds for all that `enqueue` queues */
} ts_timing;

/* Replays what `enqueue` queues (see ts_device_replay) once to warm up, and TS_TIMED_REPLAYS times more under the
 * device's clock: events on a GPU, the wall clock on a CPU. Waits, and reports the queue's failure. */
ts_status ts_measure_replays(ts_device *device, void (*enqueue)(void *), void *context, ts_timing *out);

/* The best speed at which the device reads a buffer much larger than its caches: up to 4 GiB, freed on return. */
ts_status ts_measure_bandwidth(ts_device *device, double *bytes_per_second);

/* cuBLAS on a device's queue. No model uses it: its results depend on the number of rows. */
typedef struct ts_cublas ts_cublas;

/* Fails with TS_UNAVAILABLE if the device is no GPU or the library is not installed. */
ts_status ts_cublas_open(ts_device *device, ts_cublas **out);
void ts_cublas_close(ts_cublas *cublas); /* before the device; NULL is allowed */

/* out[r] = weights in[r], summed in float32. All three views are TS_BF16. */
typedef struct ts_cublas_params {
    ts_view out;     /* [rows, outputs] */
    ts_view in;      /* [rows, inputs] */
    ts_view weights; /* [outputs, inputs] */
    int rows, outputs, inputs;
} ts_cublas_params;
/* Queues. A shape's first call must be outside ts_device_replay, as cuBLAS may load code then. */
void ts_cublas_matmul(ts_cublas *cublas, const ts_cublas_params *params);

#ifdef __cplusplus
}
#endif
#endif
