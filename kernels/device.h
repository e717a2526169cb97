/* A place where kernels run, and its memory.
 *
 * A device is one ordered queue of work, used by one thread at a time. Queueing never waits and returns nothing: the
 * first failure is kept, later work is dropped, and ts_device_sync reports it. */
#ifndef TS_KERNELS_DEVICE_H
#define TS_KERNELS_DEVICE_H

#include "kernels/base/status.h"
#include "kernels/dtype.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ts_device ts_device;

typedef enum ts_device_kind {
    TS_DEVICE_AUTO, /* CUDA if the build has it and a GPU answers, else the CPU */
    TS_DEVICE_CPU,
    TS_DEVICE_CUDA,
} ts_device_kind;

typedef struct ts_device_options {
    ts_device_kind kind;
    int gpu;           /* CUDA device index */
    int threads;       /* CPU threads, or 0 for as many as this process may run on */
    bool portable;     /* the plain C loops on a CPU, the general kernels on a GPU */
    bool sm120_limits; /* on Hopper, use only the paths that an sm_120 GPU has */
} ts_device_options;

typedef struct ts_device_info {
    ts_device_kind kind;    /* never TS_DEVICE_AUTO */
    char name[128];         /* "NVIDIA H200", "CPU (AVX2, 8 threads)" */
    char uuid[33];          /* a GPU's, in hexadecimal; empty for a CPU */
    ts_dtype natural_dtype; /* the activation type that `--dtype auto` means here */
    bool only_counts;       /* it is from ts_device_create_counting */
    /* GEMMs and attention calls so far, by the kind of kernel that served them. A replay does not count. */
    long tuned_calls;
    long general_calls;
    long graph_replays, graph_recordings;
    size_t l2_bytes;   /* of a GPU that can fetch into its L2 in bulk, and otherwise 0 */
    bool hopper_paths; /* wgmma, and more shared memory than sm_120 has, are in use */
} ts_device_info;

/* Fails with TS_UNAVAILABLE if CUDA is asked for and the build or the machine lacks it. */
ts_status ts_device_create(const ts_device_options *options, ts_device **out);
/* The GPUs that CUDA can use here, or 0. It starts CUDA's driver, which a child made by fork cannot then use. */
int ts_gpu_count(void);
/* A device that runs nothing, but whose arenas count what a real one of that kind would allocate. The kind is not
 * TS_DEVICE_AUTO, and the machine and the build need not have it. */
ts_status ts_device_create_counting(const ts_device_options *options, ts_device **out);
void ts_device_destroy(ts_device *device); /* after its arenas; NULL is allowed */
const ts_device_info *ts_device_describe(const ts_device *device);
size_t ts_device_free_bytes(ts_device *device);

/* Queues a copy between any two of host and device memory. Host memory from ts_arena_alloc_host must stay unchanged
 * until the next sync. Any other host memory is read before the call returns, and written by the next sync. */
void ts_device_copy(ts_device *device, void *to, const void *from, size_t bytes);

/* Waits for all queued work, then reports and clears the first failure. */
ts_status ts_device_sync(ts_device *device);

/* The one call that any thread may make. Ends every wait for other ranks, now and later, with TS_UNAVAILABLE. A GPU may
 * be left with work that never ends, and a wait inside NCCL or CUDA cannot be broken; so the process should report the
 * cause and leave with _exit, destroying nothing. */
void ts_device_abandon(ts_device *device);

/* From now on an operation may fetch that many bytes of its ts_upcoming weights. It starts as 0. This waits, and drops
 * the device's graphs, so ranks must call it together. */
void ts_device_set_prefetch(ts_device *device, size_t bytes);

/* Has `watcher` called before each operation from now on, on the thread that queues it. NULL ends that. */
void ts_device_watch(ts_device *device, void (*watcher)(void *context), void *context);

/* Queues the operations that `enqueue` queues. A GPU records them as a CUDA graph the first time it sees `key` and
 * replays that from then on, so the key's bytes must determine every argument of every operation. */
enum {
    TS_MAX_GRAPH_KEY_BYTES = 128
};
void ts_device_replay(ts_device *device, const void *key, size_t key_bytes, void (*enqueue)(void *), void *context);
/* The same, but it only records. Making a graph may wait for all that the process has running on the GPU. */
void ts_device_record(ts_device *device, const void *key, size_t key_bytes, void (*enqueue)(void *), void *context);

/* Memory that is freed together. A failed allocation returns NULL and fails the device's queue, so a loader can
 * allocate all it needs and check once, with ts_device_sync. */
typedef struct ts_arena ts_arena;

ts_status ts_arena_create(ts_device *device, ts_arena **out);
void ts_arena_destroy(ts_arena *arena);                   /* NULL is allowed */
void *ts_arena_alloc(ts_arena *arena, size_t bytes);      /* zeroed device memory, aligned to 16 bytes or more */
void *ts_arena_alloc_host(ts_arena *arena, size_t bytes); /* host memory that kernels can reach too */
/* Zeroed host memory that is freed with the arena and that kernels never see. */
void *ts_arena_alloc_record(ts_arena *arena, size_t bytes);
ts_view ts_arena_view(ts_arena *arena, ts_dtype dtype, size_t rows, int width);
size_t ts_arena_device_bytes(const ts_arena *arena);   /* asked for */
size_t ts_arena_rounding_bytes(const ts_arena *arena); /* what the device's allocator adds to that */

#ifdef __cplusplus
}
#endif
#endif
