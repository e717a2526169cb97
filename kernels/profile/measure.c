/* Timing replays, and the bandwidth that follows from timing a plain read. */
#include "kernels/profile/measure.h"

#include "kernels/profile/random.h"
#include "kernels/runtime/backend.h"

#include <stdlib.h>

enum {
    GPU_READ_UNITS = 4096, /* of TS_READ_UNIT_BYTES */
    CPU_READ_UNITS = 256,
};

typedef struct replay {
    ts_device *device;
    void (*enqueue)(void *);
    void *context;
    struct {
        const void *owner; /* sets these keys apart from everyone else's */
        uint64_t serial;
    } key;
} replay;

static void queue_replay(void *context) {
    replay *work = context;
    ts_device_replay(work->device, &work->key, sizeof work->key, work->enqueue, work->context);
}

static int compare_seconds(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static ts_status refuse_counting(const ts_device *device) {
    return device->info.only_counts ? TS_FAIL(TS_INVALID, "a counting device runs nothing to measure") : TS_OK;
}

ts_status ts_measure_replays(ts_device *device, void (*enqueue)(void *), void *context, ts_timing *out) {
    static uint64_t serial;
    TS_TRY(refuse_counting(device));
    replay work = {device, enqueue, context, {&serial, __atomic_add_fetch(&serial, 1, __ATOMIC_RELAXED)}};
    double seconds[1 + TS_TIMED_REPLAYS] = {0};
    device->backend->time_each(device, queue_replay, &work, 1 + TS_TIMED_REPLAYS, seconds);
    TS_TRY(ts_device_sync(device));
    double *timed = seconds + 1;
    qsort(timed, TS_TIMED_REPLAYS, sizeof *timed, compare_seconds);
    *out = (ts_timing){.median = timed[TS_TIMED_REPLAYS / 2], .least = timed[0]};
    return TS_OK;
}

typedef struct reading {
    ts_device *device;
    void *data;
    int units;
} reading;

static void enqueue_read(void *context) {
    reading *work = context;
    work->device->backend->read_through(work->device, work->data, work->units);
}

ts_status ts_measure_bandwidth(ts_device *device, double *bytes_per_second) {
    TS_TRY(refuse_counting(device));
    size_t wanted = device->info.kind == TS_DEVICE_CUDA ? GPU_READ_UNITS : CPU_READ_UNITS;
    size_t room = ts_device_free_bytes(device) / 2 / TS_READ_UNIT_BYTES;
    reading work = {.device = device, .units = ts_max(CPU_READ_UNITS, (int)(room < wanted ? room : wanted))};
    ts_arena *arena;
    TS_TRY(ts_arena_create(device, &arena));
    ts_view buffer = ts_arena_view(arena, TS_F32, work.units, TS_READ_UNIT_BYTES / sizeof(float));
    ts_random_fill(device, buffer, work.units, buffer.stride, 0, 1, 0);
    work.data = buffer.data;
    ts_timing timing;
    ts_status status = ts_measure_replays(device, enqueue_read, &work, &timing);
    ts_arena_destroy(arena);
    if (status == TS_OK) {
        *bytes_per_second = (double)work.units * TS_READ_UNIT_BYTES / timing.least;
    }
    return status;
}

#ifndef TS_WITH_CUDA
ts_status ts_cublas_open(ts_device *device, ts_cublas **out) {
    (void)device;
    *out = NULL;
    return TS_FAIL(TS_UNAVAILABLE, "cuBLAS needs a GPU, and this build was made without CUDA");
}

void ts_cublas_close(ts_cublas *cublas) {
    (void)cublas;
}

void ts_cublas_matmul(ts_cublas *cublas, const ts_cublas_params *params) {
    (void)cublas;
    (void)params;
}
#endif
