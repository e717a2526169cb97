// Fetching the next weights into L2, by spare blocks of a kernel that leaves memory idle.
#pragma once

#include "kernels/cuda/core/cuda.cuh"
#include "kernels/cuda/core/pipeline.cuh"

#include <algorithm>

namespace ts_cuda {

struct l2_prefetch {
    static constexpr uint32_t PIECE_BYTES = 4096;

    const char *starts[TS_MAX_UPCOMING];
    uint32_t pieces[TS_MAX_UPCOMING];
    int first_block, blocks; // the last of the grid

    __device__ bool has_block() const {
        return int(blockIdx.x) >= first_block;
    }

    // After the kernel's wait, as memory is busy until then.
    __device__ void fetch_share() const {
        for (int i = 0; i < TS_MAX_UPCOMING && threadIdx.x < WARP; i++) {
            for (uint32_t piece = blockIdx.x - first_block + threadIdx.x * blocks; piece < pieces[i];
                 piece += WARP * blocks) {
                prefetch(starts[i] + size_t(piece) * PIECE_BYTES, PIECE_BYTES);
            }
        }
    }
};

// It takes `spare_blocks`, or none if there is nothing to fetch.
inline l2_prefetch plan_prefetch(const gpu &device, const ts_upcoming &upcoming, int first_block, int spare_blocks) {
    l2_prefetch plan = {.first_block = first_block};
    size_t room = device.prefetch_bytes;
    for (int i = 0; i < TS_MAX_UPCOMING && upcoming.matrices[i] != nullptr; i++) {
        const ts_matrix *matrix = upcoming.matrices[i];
        const size_t bytes = std::min(room, ts_offsets_of_member(matrix, matrix->shape.count).values);
        plan.starts[i] = matrix->full.values;
        plan.pieces[i] = uint32_t(bytes / l2_prefetch::PIECE_BYTES);
        plan.blocks = plan.pieces[i] > 0 ? spare_blocks : plan.blocks;
        room -= bytes;
    }
    return plan;
}

} // namespace ts_cuda
