// Tensor maps for the tensor memory accelerator (TMA) of sm_90 and later, with which one instruction loads a whole
// swizzled tile.
#pragma once

#include "kernels/cuda/core/pipeline.cuh"

#include <cudaTypedefs.h>

namespace ts_cuda {

// Maps BF16 rows as [panel][row][64 columns], for tiles of `box_rows` x `box_panels`. Whatever lies beyond `rows` or
// `columns` is loaded as zeros. Returns false if the driver cannot.
inline bool map_panels(CUtensorMap &map, ts_view view, uint64_t rows, int columns, int box_rows, int box_panels) {
    // Through the runtime, so that nothing links against the driver's library.
    static const auto encode = [] {
        void *function = nullptr;
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault, nullptr);
        return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
    }();
    const cuuint64_t sizes[] = {64, rows, cuuint64_t(columns / 64)};
    const cuuint64_t strides[] = {view.stride * sizeof(uint16_t), 64 * sizeof(uint16_t)};
    const cuuint32_t box[] = {64, cuuint32_t(box_rows), cuuint32_t(box_panels)};
    const cuuint32_t steps[] = {1, 1, 1};
    return encode != nullptr &&
           encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 3, view.data, sizes, strides, box, steps,
                  CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

__device__ inline void prefetch_map(const CUtensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// One thread calls this. The phase of `filled` then also waits for the tile's `bytes`, but gets no arrival.
__device__ inline void start_tile_copy(uint32_t to, const CUtensorMap &map, int row, int panel, int bytes,
                                       mbarrier &filled) {
    asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(shared_address(&filled)), "r"(bytes) : "memory");
    asm volatile("cp.async.bulk.tensor.3d." TS_OWN_SHARED ".global.mbarrier::complete_tx::bytes [%0], [%1, {0, %2, "
                 "%3}], [%4];" ::"r"(to),
                 "l"(&map), "r"(row), "r"(panel), "r"(shared_address(&filled))
                 : "memory");
}

} // namespace ts_cuda
