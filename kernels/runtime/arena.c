/* Lists of allocations that are freed together. Each is its own block, so that sanitizers see every overrun. */
#include "kernels/runtime/backend.h"

#include <stdlib.h>

typedef enum memory_kind {
    DEVICE_MEMORY,
    HOST_MEMORY,
    RECORD_MEMORY
} memory_kind;

typedef struct allocation {
    struct allocation *next;
    void *memory;
    memory_kind kind;
} allocation;

struct ts_arena {
    ts_device *device;
    allocation *allocations;
    size_t device_bytes, rounding_bytes;
};

ts_status ts_arena_create(ts_device *device, ts_arena **out) {
    *out = calloc(1, sizeof **out);
    if (*out == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    (*out)->device = device;
    return TS_OK;
}

void ts_arena_destroy(ts_arena *arena) {
    if (arena == NULL) {
        return;
    }
    while (arena->allocations != NULL) {
        allocation *entry = arena->allocations;
        arena->allocations = entry->next;
        if (entry->kind == RECORD_MEMORY) {
            free(entry->memory);
        } else {
            arena->device->backend->free(arena->device, entry->memory, entry->kind == HOST_MEMORY);
        }
        free(entry);
    }
    free(arena);
}

static void *allocate(ts_arena *arena, size_t bytes, memory_kind kind) {
    ts_device *device = arena->device;
    if (device->failure != TS_OK) {
        return NULL;
    }
    size_t taken = bytes > 0 ? bytes : 1;
    allocation *entry = malloc(sizeof *entry);
    void *memory = NULL;
    if (entry != NULL) {
        memory = kind == RECORD_MEMORY ? calloc(1, taken) : device->backend->alloc(device, taken, kind == HOST_MEMORY);
    }
    if (memory == NULL) {
        free(entry);
        ts_device_fail(device, TS_EXHAUSTED, "out of %s memory: %.1f MB more were needed after %.1f MB",
                       kind == DEVICE_MEMORY ? device->info.name : "host", (double)bytes / 1e6,
                       (double)arena->device_bytes / 1e6);
        return NULL;
    }
    *entry = (allocation){.next = arena->allocations, .memory = memory, .kind = kind};
    arena->allocations = entry;
    if (kind == DEVICE_MEMORY) {
        arena->device_bytes += bytes;
        arena->rounding_bytes += device->sizing != NULL ? device->sizing->allocated_bytes(taken) - bytes : 0;
    }
    return memory;
}

void *ts_arena_alloc(ts_arena *arena, size_t bytes) {
    return allocate(arena, bytes, DEVICE_MEMORY);
}

void *ts_arena_alloc_host(ts_arena *arena, size_t bytes) {
    return allocate(arena, bytes, HOST_MEMORY);
}

void *ts_arena_alloc_record(ts_arena *arena, size_t bytes) {
    return allocate(arena, bytes, RECORD_MEMORY);
}

ts_view ts_arena_view(ts_arena *arena, ts_dtype dtype, size_t rows, int width) {
    return (ts_view){ts_arena_alloc(arena, rows * (size_t)width * ts_dtype_size(dtype)), dtype, width};
}

size_t ts_arena_device_bytes(const ts_arena *arena) {
    return arena->device_bytes;
}

size_t ts_arena_rounding_bytes(const ts_arena *arena) {
    return arena->rounding_bytes;
}

ts_device *ts_arena_device(ts_arena *arena) {
    return arena->device;
}
