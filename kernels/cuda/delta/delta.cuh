// What the kernels of Gated DeltaNet share. In a replay, the grid's z is the layer.
#pragma once

#include "kernels/cuda/core/cuda.cuh"
#include "kernels/cuda/core/vec4.cuh"
#include "kernels/math/recurrence.h"

namespace ts_cuda {

__device__ inline int layer_of(const ts_delta_params &params) {
    return params.layer;
}

__device__ inline int layer_of(const ts_replay_paths_params &) {
    return blockIdx.z;
}

__device__ inline ts_delta_run run_of(const ts_delta_params &params, int span) {
    return ts_forward_run(&params, span);
}

__device__ inline ts_delta_run run_of(const ts_replay_paths_params &params, int span) {
    return ts_replay_run(&params, span, layer_of(params));
}

// In the inputs of one place, which are zeros before the sequence's start.
__device__ inline cursor inputs_cursor(ts_view inputs, int channel, int end) {
    return cursor_at(inputs, 0, channel, inputs.data != nullptr ? end : 0);
}

__device__ inline float fast_silu(float x) {
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(1.0F + power_of_two(x * -float(M_LOG2E))));
    return x * inverse;
}

// These leave the convolution's inputs in the states as they were.
void run_recurrence(ts_device *device, const ts_delta_params &params, reach how);
void run_recurrence(ts_device *device, const ts_replay_paths_params &params, reach how);

} // namespace ts_cuda
