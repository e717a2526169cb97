// A dense or grouped GEMM, as the general and the tensor-core kernels both see it. A grouped GEMM has a matrix for each
// head or expert.
#pragma once

#include "kernels/cuda/core/cuda.cuh"
#include "kernels/cuda/core/routing_plan.cuh"

namespace ts_cuda {

struct gemm {
    ts_matrix matrix;
    ts_view out, in;
    int rows;
    // Dense GEMMs:
    int in_step, out_step;
    const int32_t *in_rows;
    bool beside_previous;
    // Expert GEMMs; `experts.works` is null in any other.
    plan experts;
    int picks_per_row, picks_per_input;

    __host__ __device__ bool is_routed() const {
        return experts.works != nullptr;
    }

    // A dense GEMM's rows are cut `dense_rows` at a time, member after member; a routed one's were cut by its plan.
    __device__ work work_at(int index, int dense_rows) const {
        if (is_routed()) {
            return experts.works[index];
        }
        const int per_member = ts_ceil_div(rows, dense_rows);
        const int first = index % per_member * dense_rows;
        return {index / per_member, first, ts_min(dense_rows, rows - first)};
    }

    // An index past the work's last row reads as the last.
    __device__ int out_row(const work &mine, int index) const {
        const int place = mine.first + ts_min(index, mine.count - 1);
        return is_routed() ? experts.picks[place] : place;
    }

    __device__ int out_row_or_none(const work &mine, int index) const {
        return index < mine.count ? out_row(mine, index) : -1;
    }

    // Where an input row starts, in elements.
    __device__ size_t in_offset(const work &mine, int index) const {
        int row = out_row(mine, index);
        row = is_routed() ? row / picks_per_input : in_rows != nullptr ? in_rows[row] : row;
        return size_t(row) * in.stride + mine.member * in_step;
    }
};

// The matrix is tiled, and every input row is aligned.
void multiply_on_tensor_cores(ts_device *device, const gemm &job);
// The same for two dense GEMMs in one launch. Returns false, having done nothing, if they are better apart.
bool multiply_pair_on_tensor_cores(ts_device *device, const gemm &first, const gemm &second);

} // namespace ts_cuda
