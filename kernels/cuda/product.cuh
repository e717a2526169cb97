// A dense, per-head or expert product, as the general and the tensor-core kernels both see it. In their grids, x picks
// the rows, y the outputs, and z the member of a dense stack.
#pragma once

#include "kernels/cuda/cuda.cuh"
#include "kernels/cuda/plan.cuh"

namespace ts_cuda {

struct product {
    ts_matrix matrix;
    ts_view out, in;
    // Dense products:
    int rows;
    int in_step, out_step;
    const int32_t *in_rows;
    // Expert products; `experts.works` is null in any other.
    plan experts;
    int picks_per_input;

    __host__ __device__ bool is_routed() const {
        return experts.works != nullptr;
    }

    // A dense product's rows are cut `dense_rows` at a time; a routed one's were cut by its plan.
    dim3 grid(int dense_rows, int output_blocks) const {
        return is_routed() ? dim3(experts.max_works, output_blocks)
                           : dim3(ts_ceil_div(rows, dense_rows), output_blocks, matrix.shape.count);
    }

    __device__ work block_work(int dense_rows) const {
        int first = blockIdx.x * dense_rows;
        return is_routed() ? experts.works[blockIdx.x] : work{int(blockIdx.z), first, ts_min(dense_rows, rows - first)};
    }

    __device__ int out_row(const work &mine, int index) const {
        return is_routed() ? experts.picks[mine.first + index] : mine.first + index;
    }

    // Where an input row starts, in elements. An index past the last reads as the last.
    __device__ size_t in_offset(const work &mine, int index) const {
        int row = out_row(mine, ts_min(index, mine.count - 1));
        row = is_routed() ? row / picks_per_input : in_rows != nullptr ? in_rows[row] : row;
        return size_t(row) * in.stride + mine.member * in_step;
    }
};

// The matrix is tiled, and every input row is aligned.
void multiply_on_tensor_cores(ts_device *device, const product &job);

} // namespace ts_cuda
