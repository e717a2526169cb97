/* The CPU as a device: host memory, a thread pool, and inner loops chosen for the processor. */
#include "kernels/cpu/cpu.h"

#include "kernels/base/host.h"

#include <stdio.h>
#include <stdlib.h>

static void destroy(ts_device *device) {
    ts_threads_destroy(ts_cpu(device)->threads);
    free(ts_cpu(device)->widened);
    free(device);
}

static size_t free_bytes(ts_device *device) {
    (void)device;
    return ts_host_free_bytes();
}

/* Large blocks come untouched from the system, so a cache costs memory only as it fills. */
static void *alloc(ts_device *device, size_t bytes, bool host) {
    (void)device;
    (void)host;
    return calloc(1, bytes);
}

static void free_memory(ts_device *device, void *memory, bool host) {
    (void)device;
    (void)host;
    free(memory);
}

static void copy(ts_device *device, void *to, const void *from, size_t bytes) {
    (void)device;
    memcpy(to, from, bytes);
}

static const ts_backend BACKEND = {
    .destroy = destroy,
    .free_bytes = free_bytes,
    .alloc = alloc,
    .free = free_memory,
    .copy = copy,
    .transport = &TS_SHARED_MEMORY_TRANSPORT,
    .layout = ts_cpu_layout,
    .embed = ts_cpu_embed,
    .norm = ts_cpu_norm,
    .add_rows = ts_cpu_add_rows,
    .gate = ts_cpu_gate,
    .convolve = ts_cpu_convolve,
    .matmul = ts_cpu_matmul,
    .route = ts_cpu_route,
    .expert_matmul = ts_cpu_expert_matmul,
    .mix_experts = ts_cpu_mix_experts,
    .rope_store = ts_cpu_rope_store,
    .attention = ts_cpu_attention,
    .sync_fp8 = ts_cpu_sync_fp8,
    .delta = ts_cpu_delta,
    .replay_paths = ts_cpu_replay_paths,
    .top_k = ts_cpu_top_k,
    .build_tree = ts_cpu_build_tree,
    .score_edges = ts_cpu_score_edges,
    .grow_trees = ts_cpu_grow_trees,
    .choose = ts_cpu_choose,
    .combine_argmax = ts_cpu_combine_argmax,
    .join_slices = ts_cpu_join_slices,
    .mask_logits = ts_cpu_mask_logits,
    .process_logits = ts_cpu_process_logits,
    .draw = ts_cpu_draw,
    .blend_noise = ts_cpu_blend_noise,
    .accept = ts_cpu_accept,
    .compact = ts_cpu_compact,
    .gather_paths = ts_cpu_gather_paths,
    .fill_random = ts_cpu_fill_random,
    .time_each = ts_cpu_time_each,
    .read_through = ts_cpu_read_through,
};

ts_status ts_cpu_device_create(const ts_device_options *options, ts_device **out) {
    int thread_count = options->threads > 0 ? options->threads : ts_host_processors();
    ts_threads *threads = NULL;
    TS_TRY(ts_threads_create(thread_count, &threads));
    ts_cpu_device *cpu = calloc(1, sizeof *cpu);
    if (cpu == NULL) {
        ts_threads_destroy(threads);
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    const ts_cpu_loops *avx2 = options->portable ? NULL : ts_avx2_loops();
    cpu->threads = threads;
    cpu->loops = avx2 != NULL ? avx2 : ts_portable_loops();
    cpu->base = (ts_device){
        .backend = &BACKEND, .info = {.kind = TS_DEVICE_CPU, .natural_dtype = TS_F32}, .portable = avx2 == NULL};
    snprintf(cpu->base.info.name, sizeof cpu->base.info.name, "CPU (%s, %d thread%s)", cpu->loops->name, thread_count,
             thread_count == 1 ? "" : "s");
    *out = &cpu->base;
    return TS_OK;
}

void ts_cpu_count_call(ts_device *device) {
    *(device->portable ? &device->info.general_calls : &device->info.tuned_calls) += 1;
}
