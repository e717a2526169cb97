// What benchmarks need of a GPU; backend.h describes each.
#pragma once

#include "kernels/cuda/core/cuda.cuh"

namespace ts_cuda {

void fill_random(ts_device *device, const ts_random_job *job);
void time_each(ts_device *device, void (*queue)(void *), void *context, int count, double *seconds);
void read_through(ts_device *device, const void *data, int units);

} // namespace ts_cuda
