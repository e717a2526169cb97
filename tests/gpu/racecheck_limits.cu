// Why compute-sanitizer's racecheck reports the kernels' rings. One warp writes to shared memory, and another reads it
// after an mbarrier. If every lane arrives, racecheck is quiet. If one lane arrives after __syncwarp, it reports the
// other 31 lanes' writes. That is false, as causality order in PTX's memory model is transitive: those writes come
// before the warp's barrier, which comes before the arrival.
//
//     nvcc -arch=sm_90 -std=c++20 -I. tests/gpu/racecheck_limits.cu -o limits
//     compute-sanitizer --tool racecheck ./limits
#include "kernels/cuda/core/pipeline.cuh"

#include <cstdio>

namespace {

using ts_cuda::WARP;

template <bool EVERY_LANE_ARRIVES> __global__ void pass_values(int *out) {
    __shared__ int values[WARP];
    __shared__ ts_cuda::mbarrier written;
    const int lane = threadIdx.x % WARP;
    if (threadIdx.x == 0) {
        written.init(EVERY_LANE_ARRIVES ? WARP : 1);
    }
    __syncthreads();
    if (threadIdx.x < WARP) {
        values[lane] = lane + 1;
        __syncwarp();
        written.arrive_if(EVERY_LANE_ARRIVES || lane == 0);
    } else {
        written.await(0);
        out[lane] = values[lane];
    }
}

template <bool EVERY_LANE_ARRIVES> bool passes_every_value() {
    int *out = nullptr;
    int values[WARP] = {};
    if (cudaMalloc(&out, sizeof values) != cudaSuccess) {
        return false;
    }
    pass_values<EVERY_LANE_ARRIVES><<<1, 2 * WARP>>>(out);
    bool right = cudaMemcpy(values, out, sizeof values, cudaMemcpyDeviceToHost) == cudaSuccess;
    for (int lane = 0; lane < WARP; lane++) {
        right = right && values[lane] == lane + 1;
    }
    return cudaFree(out) == cudaSuccess && right;
}

} // namespace

int main() {
    const bool right = passes_every_value<true>() && passes_every_value<false>();
    puts(right ? "every value arrived" : "a value was lost, or there is no GPU");
    return right ? 0 : 1;
}
