/* Chooses a backend, and keeps the first failure of a device's queue until the next sync. */
#include "kernels/runtime/backend.h"

#include <stdarg.h>
#include <stdio.h>

#ifndef TS_WITH_CUDA
int ts_gpu_count(void) {
    return 0;
}

ts_status ts_cuda_device_create(const ts_device_options *options, ts_device **out) {
    (void)options;
    (void)out;
    return TS_FAIL(TS_UNAVAILABLE, "CUDA is not available: this build was made without it");
}
#endif

ts_status ts_device_create(const ts_device_options *options, ts_device **out) {
    if (options->kind != TS_DEVICE_CPU) {
        ts_status status = ts_cuda_device_create(options, out);
        if (status != TS_UNAVAILABLE || options->kind == TS_DEVICE_CUDA) {
            return status;
        }
    }
    return ts_cpu_device_create(options, out);
}

void ts_device_destroy(ts_device *device) {
    if (device != NULL) {
        device->backend->destroy(device);
    }
}

const ts_device_info *ts_device_describe(const ts_device *device) {
    return &device->info;
}

size_t ts_device_free_bytes(ts_device *device) {
    return device->backend->free_bytes(device);
}

void ts_device_fail(ts_device *device, ts_status status, const char *format, ...) {
    if (device->failure != TS_OK) {
        return;
    }
    device->failure = status;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(device->failure_message, sizeof device->failure_message, format, arguments);
    va_end(arguments);
}

void ts_device_watch(ts_device *device, void (*watcher)(void *context), void *context) {
    device->watcher = watcher;
    device->watcher_context = context;
}

void ts_device_set_prefetch(ts_device *device, size_t bytes) {
    if (device->backend->set_prefetch != NULL) {
        device->backend->set_prefetch(device, bytes);
    }
}

void ts_device_abandon(ts_device *device) {
    __atomic_store_n(&device->abandoned, true, __ATOMIC_RELAXED);
}

bool ts_device_is_abandoned(ts_device *device) {
    bool abandoned = __atomic_load_n(&device->abandoned, __ATOMIC_RELAXED);
    if (abandoned) {
        ts_device_fail(device, TS_UNAVAILABLE, "gave up waiting for the other ranks");
    }
    return abandoned;
}

void ts_device_copy(ts_device *device, void *to, const void *from, size_t bytes) {
    if (device->failure == TS_OK && bytes > 0 && !device->info.only_counts) {
        device->backend->copy(device, to, from, bytes);
    }
}

ts_status ts_device_sync(ts_device *device) {
    if (device->backend->wait != NULL) {
        device->backend->wait(device);
    }
    ts_status status = device->failure;
    device->failure = TS_OK;
    return status == TS_OK ? TS_OK : TS_FAIL(status, "%s", device->failure_message);
}

static bool takes_graph(ts_device *device, size_t key_bytes) {
    if (key_bytes > TS_MAX_GRAPH_KEY_BYTES) {
        ts_device_fail(device, TS_INVALID, "a graph key of %zu bytes exceeds %d", key_bytes, TS_MAX_GRAPH_KEY_BYTES);
    }
    return device->failure == TS_OK;
}

void ts_device_record(ts_device *device, const void *key, size_t key_bytes, void (*enqueue)(void *), void *context) {
    if (takes_graph(device, key_bytes) && device->backend->record != NULL) {
        device->backend->record(device, key, key_bytes, enqueue, context);
    }
}

void ts_device_replay(ts_device *device, const void *key, size_t key_bytes, void (*enqueue)(void *), void *context) {
    if (!takes_graph(device, key_bytes)) {
        return;
    }
    if (device->backend->replay != NULL) {
        device->backend->replay(device, key, key_bytes, enqueue, context);
    } else {
        enqueue(context);
    }
}
