/* The CPU backend's device and operations. Work is done by the time each call returns. */
#ifndef TS_KERNELS_CPU_CPU_H
#define TS_KERNELS_CPU_CPU_H

#include "kernels/cpu/loops.h"
#include "kernels/cpu/threads.h"
#include "kernels/runtime/backend.h"

typedef struct ts_cpu_device {
    ts_device base;
    ts_threads *threads;
    const ts_cpu_loops *loops;
    float *widened; /* BF16 inputs of a GEMM as floats; grows to the largest seen */
    size_t widened_count;
} ts_cpu_device;

static inline ts_cpu_device *ts_cpu(ts_device *device) {
    return (ts_cpu_device *)device;
}

/* Counts a GEMM or an attention call in the device's info. */
void ts_cpu_count_call(ts_device *device);

float ts_cpu_inverse_rms(const void *values, ts_dtype dtype, int width, float epsilon);

/* A routing plan on the CPU: every pick, grouped by expert, and where each expert's picks start. */
typedef struct ts_cpu_plan {
    int32_t *picks;  /* [rows * top_k] */
    int32_t *starts; /* [expert_count + 1] */
} ts_cpu_plan;

static inline ts_cpu_plan ts_cpu_plan_of(const ts_routing *routing) {
    return (ts_cpu_plan){routing->plan, routing->plan + (size_t)routing->rows * routing->top_k};
}

extern const ts_transport TS_SHARED_MEMORY_TRANSPORT;

void ts_cpu_layout(ts_device *device, const ts_batch *batch);
void ts_cpu_embed(ts_device *device, const ts_embed_params *params);
void ts_cpu_norm(ts_device *device, const ts_norm_params *params);
void ts_cpu_add_rows(ts_device *device, const ts_add_rows_params *params);
void ts_cpu_gate(ts_device *device, const ts_gate_params *params);
void ts_cpu_convolve(ts_device *device, const ts_convolve_params *params);
void ts_cpu_rope_store(ts_device *device, const ts_rope_store_params *params);
void ts_cpu_matmul(ts_device *device, const ts_matmul_params *params);
void ts_cpu_expert_matmul(ts_device *device, const ts_expert_matmul_params *params);
void ts_cpu_route(ts_device *device, const ts_route_params *params);
void ts_cpu_mix_experts(ts_device *device, const ts_mix_experts_params *params);
void ts_cpu_attention(ts_device *device, const ts_attention_params *params);
void ts_cpu_sync_fp8(ts_device *device, const ts_sync_fp8_params *params);
void ts_cpu_delta(ts_device *device, const ts_delta_params *params);
void ts_cpu_replay_paths(ts_device *device, const ts_replay_paths_params *params);
void ts_cpu_top_k(ts_device *device, const ts_top_k_params *params);
void ts_cpu_choose(ts_device *device, const ts_choose_params *params);
void ts_cpu_combine_argmax(ts_device *device, const ts_choose_params *params, const ts_partial_argmax *partials,
                           int ranks);
void ts_cpu_join_slices(ts_device *device, const ts_join_slices_params *params);
void ts_cpu_mask_logits(ts_device *device, const ts_mask_logits_params *params);
void ts_cpu_process_logits(ts_device *device, const ts_process_logits_params *params);
void ts_cpu_draw(ts_device *device, const ts_draw_params *params);
void ts_cpu_blend_noise(ts_device *device, const ts_blend_noise_params *params);
void ts_cpu_build_tree(ts_device *device, const ts_build_tree_params *params);
void ts_cpu_score_edges(ts_device *device, const ts_score_edges_params *params);
void ts_cpu_grow_trees(ts_device *device, const ts_grow_trees_params *params);
void ts_cpu_accept(ts_device *device, const ts_accept_params *params);
void ts_cpu_compact(ts_device *device, const ts_compact_params *params);
void ts_cpu_gather_paths(ts_device *device, const ts_gather_paths_params *params);

void ts_cpu_fill_random(ts_device *device, const ts_random_job *job);
void ts_cpu_time_each(ts_device *device, void (*queue)(void *), void *context, int count, double *seconds);
void ts_cpu_read_through(ts_device *device, const void *data, int units);

#endif
