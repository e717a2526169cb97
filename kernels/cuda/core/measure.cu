// Random data, timing by events, and a plain read at the memory's limit.
#include "kernels/cuda/core/measure.cuh"

namespace ts_cuda {
namespace {

constexpr int THREADS = 256;
constexpr int WORDS_PER_THREAD = 16;
constexpr int LOADS_PER_THREAD = 8;
constexpr int READ_BLOCK_BYTES = THREADS * LOADS_PER_THREAD * sizeof(uint4);
static_assert(TS_READ_UNIT_BYTES % READ_BLOCK_BYTES == 0);

__global__ void __launch_bounds__(THREADS) fill_random_kernel(ts_random_job job, pdl_state pdl) {
    pdl.wait();
    size_t words = job.rows * ts_random_row_words(&job);
    size_t index = size_t{blockIdx.x} * THREADS * WORDS_PER_THREAD + threadIdx.x;
    for (int i = 0; i < WORDS_PER_THREAD && index < words; i++, index += THREADS) {
        ts_write_random_word(&job, index);
    }
}

struct read_params {
    const uint4 *data;
    uint32_t *sink;
};

__global__ void __launch_bounds__(THREADS) read_kernel(read_params params, pdl_state pdl) {
    pdl.wait();
    const uint4 *mine = params.data + size_t{blockIdx.x} * THREADS * LOADS_PER_THREAD + threadIdx.x;
    uint32_t digest = 0;
#pragma unroll
    for (int i = 0; i < LOADS_PER_THREAD; i++) {
        uint4 loaded = __ldcg(mine + i * THREADS);
        digest ^= loaded.x ^ loaded.y ^ loaded.z ^ loaded.w;
    }
    if (digest == 1) { // hardly ever, but the compiler must keep the loads
        *params.sink = digest;
    }
}

} // namespace

void fill_random(ts_device *device, const ts_random_job *job) {
    constexpr size_t BLOCK_WORDS = size_t{THREADS} * WORDS_PER_THREAD;
    auto blocks = unsigned((job->rows * ts_random_row_words(job) + BLOCK_WORDS - 1) / BLOCK_WORDS);
    launch<fill_random_kernel>(device, blocks, THREADS, *job, {.trigger = pdl_trigger::none});
}

// Nothing waits between the calls, so the host stays ahead of the GPU and its own time is not counted.
void time_each(ts_device *device, void (*queue)(void *), void *context, int count, double *seconds) {
    cudaEvent_t marks[TS_MAX_TIMED_CALLS + 1] = {};
    for (int i = 0; i <= count; i++) {
        check(device, cudaEventCreate(&marks[i]), "timing");
    }
    for (int i = 0; i <= count && device->failure == TS_OK; i++) {
        if (i > 0) {
            queue(context);
        }
        check(device, cudaEventRecord(marks[i], serial_stream(device)), "timing");
    }
    device->backend->wait(device);
    for (int i = 0; i < count && device->failure == TS_OK; i++) {
        float milliseconds = 0;
        check(device, cudaEventElapsedTime(&milliseconds, marks[i], marks[i + 1]), "timing");
        seconds[i] = milliseconds * 1e-3;
    }
    for (cudaEvent_t mark : marks) {
        if (mark != nullptr) {
            cudaEventDestroy(mark);
        }
    }
}

void read_through(ts_device *device, const void *data, int units) {
    read_params params = {static_cast<const uint4 *>(data), reinterpret_cast<uint32_t *>(gpu_of(device)->workspace)};
    launch<read_kernel>(device, units * (TS_READ_UNIT_BYTES / READ_BLOCK_BYTES), THREADS, params);
}

} // namespace ts_cuda
