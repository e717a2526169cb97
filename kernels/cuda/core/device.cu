// A GPU as a device: one stream, its memory, and the table of operations.
#include "kernels/cuda/core/cuda.cuh"
#include "kernels/cuda/core/measure.cuh"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sched.h>

namespace ts_cuda {
namespace {

// With NCCL the stream may never empty, so it is polled.
cudaError_t poll_stream(gpu *self) {
    cudaError_t state;
    while ((state = cudaStreamQuery(self->stream)) == cudaErrorNotReady) {
        if (ts_device_is_abandoned(self) || !is_connected(self->collective)) {
            self->stranded = true;
            return cudaSuccess;
        }
        sched_yield();
    }
    return state;
}

void wait(ts_device *device) {
    gpu *self = gpu_of(device);
    end_overlap(self);
    check(device, self->collective != nullptr ? poll_stream(self) : cudaStreamSynchronize(self->stream),
          "running kernels");
    if (self->late_rank != nullptr && *self->late_rank != 0) {
        ts_device_fail(device, TS_UNAVAILABLE, "rank %d's part of a sum did not arrive", *self->late_rank - 1);
        *self->late_rank = 0;
    }
}

void set_prefetch(ts_device *device, size_t bytes) {
    wait(device);
    forget_graphs(gpu_of(device));
    gpu_of(device)->prefetch_bytes = bytes;
}

void destroy(ts_device *device) {
    gpu *self = gpu_of(device);
    forget_graphs(self);
    cudaFree(self->workspace);
    cudaFree(self->signals);
    cudaFreeHost(const_cast<int *>(self->late_rank));
    if (self->stream != nullptr) {
        cudaStreamDestroy(self->stream);
    }
    if (self->overlap.other != nullptr) {
        cudaStreamDestroy(self->overlap.other);
        cudaEventDestroy(self->overlap.mark);
    }
    free(self);
}

size_t free_bytes(ts_device *device) {
    size_t available = 0;
    size_t total = 0;
    check(device, cudaMemGetInfo(&available, &total), "measuring memory");
    return available;
}

void *alloc(ts_device *device, size_t bytes, bool host) {
    void *memory = nullptr;
    cudaError_t result = host ? cudaMallocHost(&memory, bytes) : cudaMalloc(&memory, bytes);
    if (result == cudaErrorMemoryAllocation || !check(device, result, "allocating memory")) {
        return nullptr;
    }
    if (host) {
        memset(memory, 0, bytes);
    } else {
        check(device, cudaMemsetAsync(memory, 0, bytes, serial_stream(device)), "clearing memory");
    }
    return memory;
}

void free_memory(ts_device *device, void *memory, bool host) {
    wait(device);
    if (gpu_of(device)->stranded) {
        return;
    }
    forget_graphs(gpu_of(device)); // any of them may hold this address
    check(device, host ? cudaFreeHost(memory) : cudaFree(memory), "freeing memory");
}

void copy(ts_device *device, void *to, const void *from, size_t bytes) {
    check(device, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, serial_stream(device)), "copying memory");
}

const ts_backend BACKEND = {
    .destroy = destroy,
    .free_bytes = free_bytes,
    .alloc = alloc,
    .free = free_memory,
    .copy = copy,
    .transport = &NCCL_TRANSPORT,
    .wait = wait,
    .replay = replay,
    .record = record,
    .set_prefetch = set_prefetch,
    .write_tiles = write_tiles,
    .layout = layout,
    .embed = embed,
    .norm = norm,
    .add_rows = add_rows,
    .gate = gate,
    .convolve = convolve,
    .matmul = matmul,
    .matmul_pair = matmul_pair,
    .route = route,
    .expert_matmul = expert_matmul,
    .mix_experts = mix_experts,
    .rope_store = rope_store,
    .attention = attention,
    .sync_fp8 = sync_fp8,
    .delta = delta,
    .replay_paths = replay_paths,
    .top_k = top_k,
    .build_tree = build_tree,
    .score_edges = score_edges,
    .grow_trees = grow_trees,
    .choose = choose,
    .combine_argmax = combine_argmax,
    .join_slices = join_slices,
    .mask_logits = mask_logits,
    .process_logits = process_logits,
    .draw = draw,
    .blend_noise = blend_noise,
    .accept = accept,
    .compact = compact,
    .gather_paths = gather_paths,
    .fill_random = fill_random,
    .time_each = time_each,
    .read_through = read_through,
};

float memory_rate_of(ts_device *device, int index, const cudaDeviceProp &properties) {
    constexpr float REACHED = 0.95F;
    int kilohertz = 0;
    check(device, cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, index), "starting");
    return REACHED * 2e-6F * float(kilohertz) * float(properties.memoryBusWidth) / 8;
}

ts_status find_gpu(int index, cudaDeviceProp *properties) {
    int count = 0;
    cudaError_t result = cudaGetDeviceCount(&count);
    if (result != cudaSuccess) {
        return TS_FAIL(TS_UNAVAILABLE, "CUDA is not available: %s", cudaGetErrorString(result));
    }
    if (index < 0 || index >= count || cudaGetDeviceProperties(properties, index) != cudaSuccess) {
        return TS_FAIL(TS_INVALID, "there is no GPU %d: CUDA sees %d, counted from 0", index, count);
    }
    if (properties->major < 8) {
        return TS_FAIL(TS_UNAVAILABLE, "CUDA is not available: %s is sm_%d%d, and the kernels need sm_80 or later",
                       properties->name, properties->major, properties->minor);
    }
    return TS_OK;
}

} // namespace

bool check(ts_device *device, cudaError_t result, const char *doing) {
    if (result != cudaSuccess) {
        ts_device_fail(device, result == cudaErrorMemoryAllocation ? TS_EXHAUSTED : TS_INTERNAL,
                       "%s failed while %s: %s", device->info.name, doing, cudaGetErrorString(result));
    }
    return result == cudaSuccess;
}

} // namespace ts_cuda

int ts_gpu_count(void) {
    int count = 0;
    return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

ts_status ts_cuda_device_create(const ts_device_options *options, ts_device **out) {
    using namespace ts_cuda;
    cudaDeviceProp properties;
    TS_TRY(find_gpu(options->gpu, &properties));
    auto *device = static_cast<gpu *>(calloc(1, sizeof(gpu)));
    if (device == nullptr) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    device->backend = &BACKEND;
    device->sizing = &TS_CUDA_SIZING;
    device->portable = options->portable;
    device->multiprocessors = properties.multiProcessorCount;
    device->info.kind = TS_DEVICE_CUDA;
    device->info.natural_dtype = TS_BF16;
    snprintf(device->info.name, sizeof device->info.name, "%.100s", properties.name);
    for (size_t i = 0; i < sizeof properties.uuid.bytes; i++) {
        snprintf(device->info.uuid + 2 * i, 3, "%02x", static_cast<unsigned char>(properties.uuid.bytes[i]));
    }

    if (check(device, cudaSetDevice(options->gpu), "starting") &&
        check(device, cudaStreamCreateWithFlags(&device->stream, cudaStreamNonBlocking), "starting") &&
        check(device, cudaMalloc(&device->workspace, WORKSPACE_BYTES), "starting")) {
        device->signals = static_cast<block_signals *>(alloc(device, sizeof(block_signals), false));
        device->late_rank = static_cast<int *>(alloc(device, sizeof(int), true));
        device->memory_rate = memory_rate_of(device, options->gpu, properties);
        load_kernels(device, properties, options->sm120_limits);
    }
    ts_status status = ts_device_sync(device);
    if (status != TS_OK) {
        destroy(device);
        return status;
    }
    *out = device;
    return TS_OK;
}
