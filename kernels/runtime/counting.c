/* A device for planning: it allocates nothing and runs nothing, but sizes things as a real one does. */
#include "kernels/runtime/cuda_sizing.h"

#include <stdlib.h>

static void destroy(ts_device *device) {
    free(device);
}

static size_t free_bytes(ts_device *device) {
    (void)device;
    return SIZE_MAX;
}

/* Any address but NULL will do, since nothing reads or writes through it. */
static void *alloc(ts_device *device, size_t bytes, bool host) {
    (void)bytes;
    (void)host;
    return device;
}

static void free_memory(ts_device *device, void *memory, bool host) {
    (void)device;
    (void)memory;
    (void)host;
}

static const ts_backend BACKEND = {.destroy = destroy, .free_bytes = free_bytes, .alloc = alloc, .free = free_memory};

ts_status ts_device_create_counting(const ts_device_options *options, ts_device **out) {
    bool gpu = options->kind == TS_DEVICE_CUDA;
    *out = malloc(sizeof **out);
    if (*out == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    **out = (ts_device){.backend = &BACKEND,
                        .sizing = gpu ? &TS_CUDA_SIZING : NULL,
                        .info = {.kind = gpu ? TS_DEVICE_CUDA : TS_DEVICE_CPU,
                                 .natural_dtype = gpu ? TS_BF16 : TS_F32,
                                 .only_counts = true},
                        .portable = options->portable};
    return TS_OK;
}
