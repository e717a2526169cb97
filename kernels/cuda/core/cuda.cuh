// The CUDA backend's device, its operations, and the one way that kernels are launched.
#pragma once

#include "kernels/base/arithmetic.h"
#include "kernels/collective.h"
#include "kernels/cuda/core/kernel_list.h"
#include "kernels/cuda/core/pdl.cuh"
#include "kernels/runtime/cuda_sizing.h"

#include <cuda_runtime.h>

namespace ts_cuda {

struct graph_cache;

constexpr int HOPPER_SHARED_BYTES = 232448; // the most that a block can have there
constexpr size_t WORKSPACE_BYTES = 2 * size_t{TS_MAX_SLAB_BYTES};

// What the blocks of one operation tell each other. It is all zero between operations.
struct block_signals {
    static constexpr int MAIL = 512;
    int tasks_taken;   // by attention
    int mailbox[MAIL]; // for routing
};

// While a sum overlaps other work, it has some multiprocessors and the stream that it was queued on, and what follows
// it goes to a second stream.
struct sum_overlap {
    cudaStream_t other; // than the one in use; made with the first overlap
    cudaEvent_t mark;
    bool is_swapped;     // the device's own stream is `other`
    int multiprocessors; // that the sum has, or 0 if none is under way
};

struct gpu : ts_device {
    cudaStream_t stream;
    int multiprocessors;      // that operations may plan for
    size_t prefetch_bytes;    // see ts_device_set_prefetch
    float memory_rate;        // bytes a nanosecond, a little under the peak
    int block_shared_bytes;   // the most that a block can have, which is all but 1 KB of its multiprocessor's
    bool has_pdl;             // the GPU, and the code built for it, have programmatic dependent launch
    pdl_trigger last_trigger; // of what was queued last; anything but a kernel has none
    const void *last_plan;    // the routing plan that the last kernel read, or null
    char *workspace;          // WORKSPACE_BYTES of device memory, for use within one operation
    block_signals *signals;   // in device memory
    graph_cache *graphs;
    ts_collective *collective; // NCCL's, or null
    sum_overlap overlap;
    volatile int *late_rank; // in host memory: 1 + the rank that a sum gave up waiting for, or 0
    bool stranded; // a wait was given up, so the stream may never empty, and CUDA calls that wait for it would hang
};

inline gpu *gpu_of(ts_device *device) {
    return static_cast<gpu *>(device);
}

// Fails the device's queue unless `result` is success, which it returns.
bool check(ts_device *device, cudaError_t result, const char *doing);

// Puts a kernel on the list of kernel_list.h when the program starts.
struct listed_kernel : ts_cuda_kernel {
    listed_kernel(const void *kernel, const char *file, int shared_bytes, int shared_bytes_on_hopper) noexcept;
};

template <auto KERNEL, int SHARED_BYTES, int ON_HOPPER>
static const listed_kernel listing{reinterpret_cast<const void *>(KERNEL), __BASE_FILE__, SHARED_BYTES, ON_HOPPER};

// For whoever queues something that is not one of these kernels.
inline cudaStream_t serial_stream(ts_device *device) {
    gpu_of(device)->last_trigger = pdl_trigger::none;
    gpu_of(device)->last_plan = nullptr;
    return gpu_of(device)->stream;
}

struct launch_options {
    pdl_trigger trigger = pdl_trigger::after_wait;
    bool beside_previous = false; // a wish: see pdl_state
    int shared_bytes = -1;        // if fewer than it is granted
};

void launch_listed(ts_device *device, const ts_cuda_kernel &kernel, dim3 grid, int threads, const void *params,
                   launch_options options);

// Every kernel takes one struct of parameters, and a pdl_state. It is granted SHARED_BYTES of dynamic shared memory, or
// ON_HOPPER with `hopper_paths`.
template <auto KERNEL, int SHARED_BYTES = 0, int ON_HOPPER = SHARED_BYTES, typename Params>
static void launch(ts_device *device, dim3 grid, int threads, const Params &params, launch_options options = {}) {
    static_assert(SHARED_BYTES <= TS_MAX_SHARED_BYTES && ON_HOPPER <= HOPPER_SHARED_BYTES);
    void (*const typed)(Params, pdl_state) = KERNEL; // fails to compile if the kernel takes anything else
    (void)typed;
    launch_listed(device, listing<KERNEL, SHARED_BYTES, ON_HOPPER>, grid, threads, &params, options);
}

// Whether every row of the view starts on a multiple of 16 bytes.
inline bool has_aligned_rows(ts_view view) {
    return reinterpret_cast<uintptr_t>(view.data) % 16 == 0 && view.stride * ts_dtype_size(view.dtype) % 16 == 0;
}

// Also sets what the device may do with them. CUDA would otherwise load each in the middle of a request.
void load_kernels(gpu *device, const cudaDeviceProp &properties, bool sm120_limits);

void replay(ts_device *device, const void *key, size_t key_bytes, void (*enqueue)(void *), void *context);
void record(ts_device *device, const void *key, size_t key_bytes, void (*enqueue)(void *), void *context);
void forget_graphs(gpu *device);

extern const ts_transport NCCL_TRANSPORT;
// Makes the device's own stream wait for all that an overlap has queued.
void end_overlap(gpu *device);
// Fails the device's queue if not.
bool is_connected(ts_collective *collective);

void write_tiles(ts_device *device, ts_matrix *matrix, int member, int first_row, const ts_matrix_rows *slab);

void launch_sync_fp8(ts_device *device, const ts_sync_fp8_params &params, pdl_trigger trigger);
// Returns false, having done nothing, if no tensor-core kernel fits these parameters.
bool attend_on_tensor_cores(ts_device *device, const ts_attention_params *params);

void layout(ts_device *device, const ts_batch *batch);
void embed(ts_device *device, const ts_embed_params *params);
void norm(ts_device *device, const ts_norm_params *params);
void add_rows(ts_device *device, const ts_add_rows_params *params);
void gate(ts_device *device, const ts_gate_params *params);
void convolve(ts_device *device, const ts_convolve_params *params);
void rope_store(ts_device *device, const ts_rope_store_params *params);
void matmul(ts_device *device, const ts_matmul_params *params);
void matmul_pair(ts_device *device, const ts_matmul_params pair[2]);
void expert_matmul(ts_device *device, const ts_expert_matmul_params *params);
void route(ts_device *device, const ts_route_params *params);
void mix_experts(ts_device *device, const ts_mix_experts_params *params);
void attention(ts_device *device, const ts_attention_params *params);
void sync_fp8(ts_device *device, const ts_sync_fp8_params *params);
void delta(ts_device *device, const ts_delta_params *params);
void replay_paths(ts_device *device, const ts_replay_paths_params *params);
void top_k(ts_device *device, const ts_top_k_params *params);
void choose(ts_device *device, const ts_choose_params *params);
void combine_argmax(ts_device *device, const ts_choose_params *params, const ts_partial_argmax *partials, int ranks);
void join_slices(ts_device *device, const ts_join_slices_params *params);
void mask_logits(ts_device *device, const ts_mask_logits_params *params);
void process_logits(ts_device *device, const ts_process_logits_params *params);
void draw(ts_device *device, const ts_draw_params *params);
void blend_noise(ts_device *device, const ts_blend_noise_params *params);
void build_tree(ts_device *device, const ts_build_tree_params *params);
void score_edges(ts_device *device, const ts_score_edges_params *params);
void grow_trees(ts_device *device, const ts_grow_trees_params *params);
void accept(ts_device *device, const ts_accept_params *params);
void compact(ts_device *device, const ts_compact_params *params);
void gather_paths(ts_device *device, const ts_gather_paths_params *params);

} // namespace ts_cuda
