#include "kernels/profile/stopwatch.h"

#include "kernels/base/clock.h"
#include "kernels/runtime/backend.h"

#include <stdlib.h>

typedef struct stopwatch {
    ts_backend timed; /* what the device has in place of `plain`; first, so that the one leads to the whole */
    const ts_backend *plain;
    double seconds;
} stopwatch;

static void wait_timed(ts_device *device) {
    stopwatch *self = (stopwatch *)device->backend;
    double start = ts_clock_seconds();
    self->plain->wait(device);
    self->seconds += ts_clock_seconds() - start;
}

static void run_timed(ts_device *device, const void *key, size_t key_bytes, void (*enqueue)(void *), void *context) {
    (void)key;
    (void)key_bytes;
    stopwatch *self = (stopwatch *)device->backend;
    double start = ts_clock_seconds();
    enqueue(context);
    self->seconds += ts_clock_seconds() - start;
}

static void destroy(ts_device *device) {
    stopwatch *self = (stopwatch *)device->backend;
    device->backend = self->plain;
    free(self);
    device->backend->destroy(device);
}

ts_status ts_stopwatch_start(ts_device *device, const double **seconds) {
    stopwatch *self = malloc(sizeof *self);
    if (self == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    *self = (stopwatch){.timed = *device->backend, .plain = device->backend};
    self->timed.destroy = destroy;
    if (self->plain->wait != NULL) {
        self->timed.wait = wait_timed;
    } else {
        self->timed.replay = run_timed;
    }
    device->backend = &self->timed;
    *seconds = &self->seconds;
    return TS_OK;
}
