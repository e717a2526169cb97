// cuBLAS's BF16 GEMM, to compare with. The library is opened when asked for, so neither the build nor a model needs
// it; the few declarations below follow its stable C interface.
#include "kernels/profile/measure.h"

#include "kernels/cuda/core/cuda.cuh"

#include <cstdlib>
#include <dlfcn.h>
#include <library_types.h>

struct ts_cublas {
    ts_device *device;
    void *handle;
    void *workspace; // its own, so that it allocates nothing while a graph is recorded
    int (*create)(void **handle);
    int (*destroy)(void *handle);
    int (*set_stream)(void *handle, cudaStream_t stream);
    int (*set_workspace)(void *handle, void *workspace, size_t bytes);
    int (*gemm)(void *handle, int a_operation, int b_operation, int m, int n, int k, const void *alpha, const void *a,
                cudaDataType a_type, int a_stride, const void *b, cudaDataType b_type, int b_stride, const void *beta,
                void *c, cudaDataType c_type, int c_stride, int compute_type, int algorithm);
};

namespace {

constexpr int AS_IT_IS = 0;                                 // CUBLAS_OP_N
constexpr int TRANSPOSED = 1;                               // CUBLAS_OP_T
constexpr int COMPUTE_32F = 68;                             // CUBLAS_COMPUTE_32F
constexpr int DEFAULT_ALGORITHM = -1;                       // CUBLAS_GEMM_DEFAULT
constexpr size_t CUBLAS_WORKSPACE_BYTES = size_t{32} << 20; // what NVIDIA recommends for Hopper
constexpr const char *LIBRARY_NAMES[] = {"libcublas.so.13", "libcublas.so.12", "libcublas.so"};

template <typename Function> bool look_up(void *library, const char *name, Function *&out) {
    out = reinterpret_cast<Function *>(dlsym(library, name));
    return out != nullptr;
}

ts_status open_library(ts_cublas *self) {
    for (const char *name : LIBRARY_NAMES) {
        void *library = dlopen(name, RTLD_NOW);
        if (library != nullptr && look_up(library, "cublasCreate_v2", self->create) &&
            look_up(library, "cublasDestroy_v2", self->destroy) &&
            look_up(library, "cublasSetStream_v2", self->set_stream) &&
            look_up(library, "cublasSetWorkspace_v2", self->set_workspace) &&
            look_up(library, "cublasGemmEx", self->gemm)) {
            return TS_OK;
        }
    }
    return TS_FAIL(TS_UNAVAILABLE, "cuBLAS 12 or 13 is not on the library path: %s", dlerror());
}

bool check_cublas(ts_device *device, int result, const char *doing) {
    if (result != 0) {
        ts_device_fail(device, TS_UNAVAILABLE, "cuBLAS failed with status %d while %s", result, doing);
    }
    return result == 0;
}

// Setting the stream resets the workspace, so it comes first.
ts_status start(ts_cublas *self) {
    ts_device *device = self->device;
    if (ts_cuda::check(device, cudaMalloc(&self->workspace, CUBLAS_WORKSPACE_BYTES), "starting cuBLAS") &&
        check_cublas(device, self->create(&self->handle), "starting") &&
        check_cublas(device, self->set_stream(self->handle, ts_cuda::serial_stream(device)), "starting")) {
        check_cublas(device, self->set_workspace(self->handle, self->workspace, CUBLAS_WORKSPACE_BYTES), "starting");
    }
    return ts_device_sync(device);
}

} // namespace

ts_status ts_cublas_open(ts_device *device, ts_cublas **out) {
    *out = nullptr;
    if (device->info.kind != TS_DEVICE_CUDA || device->info.only_counts) {
        return TS_FAIL(TS_UNAVAILABLE, "cuBLAS needs a GPU");
    }
    auto *self = static_cast<ts_cublas *>(calloc(1, sizeof(ts_cublas)));
    if (self == nullptr) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    self->device = device;
    ts_status status = open_library(self);
    if (status == TS_OK) {
        status = start(self);
    }
    if (status != TS_OK) {
        ts_cublas_close(self);
        return status;
    }
    *out = self;
    return TS_OK;
}

void ts_cublas_close(ts_cublas *cublas) {
    if (cublas == nullptr) {
        return;
    }
    cublas->device->backend->wait(cublas->device);
    ts_cuda::forget_graphs(ts_cuda::gpu_of(cublas->device)); // any of them may use the workspace
    if (cublas->handle != nullptr) {
        cublas->destroy(cublas->handle);
    }
    cudaFree(cublas->workspace);
    free(cublas);
}

// cuBLAS reads matrices by columns, so to it the weights are [inputs, outputs] and `in` is [inputs, rows].
void ts_cublas_matmul(ts_cublas *cublas, const ts_cublas_params *params) {
    ts_device *device = cublas->device;
    if (device->failure != TS_OK) {
        return;
    }
    const float one = 1;
    const float zero = 0;
    ts_cuda::serial_stream(device);
    check_cublas(device,
                 cublas->gemm(cublas->handle, TRANSPOSED, AS_IT_IS, params->outputs, params->rows, params->inputs, &one,
                              params->weights.data, CUDA_R_16BF, params->weights.stride, params->in.data, CUDA_R_16BF,
                              params->in.stride, &zero, params->out.data, CUDA_R_16BF, params->out.stride, COMPUTE_32F,
                              DEFAULT_ALGORITHM),
                 "multiplying");
}
