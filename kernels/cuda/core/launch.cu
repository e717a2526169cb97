// The list of kernels, their loading, and their launch.
#include "kernels/cuda/core/cuda.cuh"

namespace ts_cuda {
namespace {

#ifdef TS_WITH_SM90A
constexpr bool HAS_HOPPER_CODE = true;
#else
constexpr bool HAS_HOPPER_CODE = false;
#endif

const ts_cuda_kernel *first_kernel;

int granted_bytes(const ts_device *device, const ts_cuda_kernel &kernel) {
    return device->info.hopper_paths ? kernel.hopper_shared_bytes : kernel.dynamic_shared_bytes;
}

} // namespace

listed_kernel::listed_kernel(const void *kernel, const char *file, int shared_bytes,
                             int shared_bytes_on_hopper) noexcept
    : ts_cuda_kernel{kernel, file, shared_bytes, first_kernel, shared_bytes_on_hopper} {
    first_kernel = this;
}

void load_kernels(gpu *device, const cudaDeviceProp &properties, bool sm120_limits) {
    // A newer GPU may be running code that was built for an older one.
    cudaFuncAttributes built = {};
    check(device, cudaFuncGetAttributes(&built, first_kernel->function), "loading the kernels");
    device->has_pdl = built.ptxVersion >= 90;
    device->info.l2_bytes = device->has_pdl ? properties.l2CacheSize : 0; // bulk prefetches came with PDL
    device->info.hopper_paths = HAS_HOPPER_CODE && properties.major == 9 && built.ptxVersion == 90 && !sm120_limits;

    // Under sm_120's limits a multiprocessor also keeps only as much shared memory as it would have there. CUDA rounds
    // the share up to a size that the GPU supports.
    const int most_bytes = int(properties.sharedMemPerBlockOptin);
    device->block_shared_bytes = sm120_limits ? ts_min(most_bytes, TS_MAX_SHARED_BYTES) : most_bytes;
    const int carveout_percent = device->block_shared_bytes * 100 / most_bytes;

    device->last_trigger = pdl_trigger::none;
    for (const ts_cuda_kernel *kernel = first_kernel; kernel != nullptr; kernel = kernel->next) {
        const auto set = [&](cudaFuncAttribute attribute, int value) {
            check(device, cudaFuncSetAttribute(kernel->function, attribute, value), "loading the kernels");
        };
        set(cudaFuncAttributeMaxDynamicSharedMemorySize, granted_bytes(device, *kernel));
        // Kernels that divide L1 and shared memory differently could not share a multiprocessor.
        set(cudaFuncAttributePreferredSharedMemoryCarveout, carveout_percent);
    }
}

void launch_listed(ts_device *device, const ts_cuda_kernel &kernel, dim3 grid, int threads, const void *params,
                   launch_options options) {
    gpu *self = gpu_of(device);
    pdl_state pdl = {.stamp = device->stamp,
                     .triggers_at_start = options.trigger == pdl_trigger::at_start,
                     .beside_previous = options.beside_previous && self->last_trigger == pdl_trigger::after_wait};
    cudaLaunchAttribute ahead = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    ahead.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config = {
        .gridDim = grid,
        .blockDim = dim3(threads),
        .dynamicSmemBytes = size_t(options.shared_bytes >= 0 ? options.shared_bytes : granted_bytes(device, kernel)),
        .stream = self->stream,
        .attrs = &ahead,
        .numAttrs = self->has_pdl && self->last_trigger != pdl_trigger::none ? 1U : 0U};
    void *arguments[] = {const_cast<void *>(params), &pdl};
    check(device, cudaLaunchKernelExC(&config, kernel.function, arguments), "launching a kernel");

    // A kernel that does not wait lets the next one be launched while earlier ones still run.
    self->last_trigger = pdl.beside_previous ? pdl_trigger::at_start : options.trigger;
    self->last_plan = pdl.beside_previous ? self->last_plan : nullptr;
    device->stamp = nullptr;
}

} // namespace ts_cuda

const ts_cuda_kernel *ts_cuda_kernels(void) {
    return ts_cuda::first_kernel;
}
