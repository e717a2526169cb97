/* What cpu/ and cuda/ each implement. Private to kernels/. Parameters arrive checked, and never with zero rows. */
#ifndef TS_KERNELS_RUNTIME_BACKEND_H
#define TS_KERNELS_RUNTIME_BACKEND_H

#include "kernels/delta.h"
#include "kernels/math/random_words.h"
#include "kernels/ops.h"
#include "kernels/runtime/shards.h"
#include "kernels/sampling.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    TS_MAX_SLAB_BYTES = 16 << 20, /* of values in one write_tiles call; its scales take half at most */
    TS_MAX_TIMED_CALLS = 32,
    TS_READ_UNIT_BYTES = 1 << 20,
};

/* A backend's choices that decide how much memory things take. One that has none keeps matrices as rows, needs no
 * scratch, and allocates what it is asked for. */
typedef struct ts_backend_sizing {
    bool (*wants_tiles)(const ts_device *device, const ts_matrix_shape *shape);
    size_t (*attention_scratch_bytes)(const ts_device *device, const ts_attention_shape *shape, int max_rows);
    size_t (*allocated_bytes)(size_t bytes);
} ts_backend_sizing;

typedef struct ts_transport ts_transport;

typedef struct ts_backend {
    void (*destroy)(ts_device *device);
    size_t (*free_bytes)(ts_device *device);
    void *(*alloc)(ts_device *device, size_t bytes, bool host); /* zeroed, or NULL */
    void (*free)(ts_device *device, void *memory, bool host);
    void (*copy)(ts_device *device, void *to, const void *from, size_t bytes);

    const ts_transport *transport;

    /* These may be NULL, on a device that works as it is called and has no tiled layout. */
    void (*wait)(ts_device *device);
    void (*replay)(ts_device *device, const void *key, size_t key_bytes, void (*enqueue)(void *), void *context);
    void (*record)(ts_device *device, const void *key, size_t key_bytes, void (*enqueue)(void *), void *context);
    void (*set_prefetch)(ts_device *device, size_t bytes);
    /* The slab's rows are contiguous, and of the matrix's own dtype. */
    void (*write_tiles)(ts_device *device, ts_matrix *matrix, int member, int first_row, const ts_matrix_rows *slab);

    void (*layout)(ts_device *device, const ts_batch *batch);
    void (*embed)(ts_device *device, const ts_embed_params *params);
    void (*norm)(ts_device *device, const ts_norm_params *params);
    void (*add_rows)(ts_device *device, const ts_add_rows_params *params);
    void (*gate)(ts_device *device, const ts_gate_params *params);
    void (*convolve)(ts_device *device, const ts_convolve_params *params);
    void (*matmul)(ts_device *device, const ts_matmul_params *params);
    void (*matmul_pair)(ts_device *device, const ts_matmul_params pair[2]); /* may be NULL */
    void (*route)(ts_device *device, const ts_route_params *params);
    void (*expert_matmul)(ts_device *device, const ts_expert_matmul_params *params);
    void (*mix_experts)(ts_device *device, const ts_mix_experts_params *params);
    void (*rope_store)(ts_device *device, const ts_rope_store_params *params);
    void (*attention)(ts_device *device, const ts_attention_params *params);
    void (*sync_fp8)(ts_device *device, const ts_sync_fp8_params *params);
    void (*delta)(ts_device *device, const ts_delta_params *params);
    void (*replay_paths)(ts_device *device, const ts_replay_paths_params *params);
    void (*top_k)(ts_device *device, const ts_top_k_params *params);
    void (*build_tree)(ts_device *device, const ts_build_tree_params *params);
    void (*score_edges)(ts_device *device, const ts_score_edges_params *params);
    void (*grow_trees)(ts_device *device, const ts_grow_trees_params *params);
    void (*choose)(ts_device *device, const ts_choose_params *params);
    void (*combine_argmax)(ts_device *device, const ts_choose_params *params, const ts_partial_argmax *partials,
                           int ranks);
    void (*join_slices)(ts_device *device, const ts_join_slices_params *params);
    void (*mask_logits)(ts_device *device, const ts_mask_logits_params *params);
    void (*process_logits)(ts_device *device, const ts_process_logits_params *params);
    void (*draw)(ts_device *device, const ts_draw_params *params);
    void (*blend_noise)(ts_device *device, const ts_blend_noise_params *params);
    void (*accept)(ts_device *device, const ts_accept_params *params);
    void (*compact)(ts_device *device, const ts_compact_params *params);
    void (*gather_paths)(ts_device *device, const ts_gather_paths_params *params);

    void (*fill_random)(ts_device *device, const ts_random_job *job);
    /* Calls `queue` up to TS_MAX_TIMED_CALLS times, waits, and gives the time that each call's work took. */
    void (*time_each)(ts_device *device, void (*queue)(void *), void *context, int count, double *seconds);
    /* Reads units * TS_READ_UNIT_BYTES as fast as it can, to no end. */
    void (*read_through)(ts_device *device, const void *data, int units);
} ts_backend;

/* The first member of each backend's own device struct. */
struct ts_device {
    const ts_backend *backend;
    const ts_backend_sizing *sizing; /* or NULL */
    ts_device_info info;
    bool portable;
    uint64_t *stamp;        /* or NULL: where a GPU's next kernel writes its clock, in nanoseconds, as it begins */
    struct ts_trace *trace; /* or NULL; see trace.h */
    bool abandoned;         /* read and written atomically */
    void (*watcher)(void *context); /* or NULL */
    void *watcher_context;
    ts_status failure;
    char failure_message[512];
};

ts_status ts_cpu_device_create(const ts_device_options *options, ts_device **out);
ts_status ts_cuda_device_create(const ts_device_options *options, ts_device **out);

/* Fails the queue, unless it has failed already. */
void ts_device_fail(ts_device *device, ts_status status, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Fails the queue if so. */
bool ts_device_is_abandoned(ts_device *device);

ts_device *ts_arena_device(ts_arena *arena);

#ifdef __cplusplus
}
#endif
#endif
