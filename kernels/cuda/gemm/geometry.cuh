// Deterministic split-K, and the tiling of a tensor-core GEMM among blocks and warps.
//
// A row's inputs are cut into runs of a few chunks, and run r belongs to split r % splits. The number of splits follows
// from the matrix's shape alone. Each split is one chain of instructions from zero, and the splits are added in order,
// which keeps the exactness rule. Everything else here may follow the number of rows, because it changes only which
// warp computes which split.
#pragma once

#include "kernels/cuda/core/elements.cuh"
#include "kernels/cuda/gemm/gemm.cuh"
#include "kernels/cuda/gemm/tiles.cuh"

namespace ts_cuda {

constexpr int CONSUMER_WARPS = 8, FEWER_STRIPS = 6;
constexpr int MOST_SLOTS = 8;
constexpr int LEAST_OCTETS_TOGETHER = 8; // of a kind that may have `works_together`
constexpr int GEMM_SHARED_BYTES = TS_MAX_SHARED_BYTES - 1024;
constexpr int GEMM_HEADER_BYTES = 128;                // of shared memory, for the ring's barriers
constexpr int CHUNK_BYTES = CHUNK * sizeof(uint16_t); // of an input row
constexpr int PANEL_ROW_BYTES = 2 * CHUNK_BYTES;
constexpr size_t SPREAD_BYTES = WORKSPACE_BYTES / 2; // for each GEMM of a pair
constexpr int FRAGMENT_BYTES = UNIT_ROWS * OCTET * sizeof(float);

// What a kernel is built for.
struct gemm_kind {
    ts_encoding encoding;
    int units;    // in a warp's strip of weight rows
    int octets;   // of input rows in a task
    int resident; // blocks that fit a multiprocessor's registers
    // Hopper's wgmma rounds exactly as its mma.sync does, which the tests of row invariance check.
    bool uses_wgmma;
    bool has_one_split; // in a task, which saves the registers of the totals
    bool uses_tma;      // for its inputs, which must then be the neighbouring rows of one dense GEMM

    __host__ __device__ constexpr int fragments() const {
        return units * octets;
    }

    // Whether its producers hand most of their registers to the consumers, for which they must be a whole warp group.
    __host__ __device__ constexpr bool moves_registers() const {
        return uses_tma || (units == 2 && octets >= 8 && resident == 1);
    }

    __host__ __device__ constexpr int threads() const {
        return (CONSUMER_WARPS + (moves_registers() ? 4 : 2)) * WARP;
    }

    // Whether a task may have FEWER_STRIPS, which leaves some warps idle but may make whole waves of tasks.
    __host__ __device__ constexpr bool may_rest_warps() const {
        return encoding == TS_PLAIN && !uses_wgmma && units == 1 && resident == 2;
    }

    // Whether it is also built for two GEMMs in one launch, which pays only for small ones.
    __host__ __device__ constexpr bool takes_pairs() const {
        return encoding == TS_PLAIN && units == 1 && octets <= 5;
    }

    // Sharers hand their sums over in shared memory, and the four warps of a wgmma must be at the same columns.
    __host__ __device__ constexpr int most_sharers() const {
        return has_one_split || uses_tma ? 1
               : uses_wgmma              ? (fragments() <= 8 ? 2 : 1)
               : fragments() <= 5        ? CONSUMER_WARPS
                                         : 1;
    }
};

// clang-format off
constexpr gemm_kind GEMM_KINDS[] = {
    {TS_PLAIN, 1, 1, 2}, {TS_PLAIN, 1, 2, 2}, {TS_PLAIN, 1, 4, 2}, {TS_PLAIN, 1, 8, 1},
    {TS_PLAIN, 2, 1, 2}, {TS_PLAIN, 2, 2, 2}, {TS_PLAIN, 2, 4, 1}, {TS_PLAIN, 2, 8, 1, false, true},
    {TS_INT8, 2, 1, 2}, {TS_INT8, 2, 2, 2}, {TS_INT8, 2, 4, 1},
    {TS_INT4, 2, 1, 2}, {TS_INT4, 2, 2, 2}, {TS_INT4, 2, 4, 1},
    {TS_PLAIN, 1, 4, 2, true}, {TS_PLAIN, 1, 8, 1, true}, {TS_PLAIN, 1, 8, 2, true, true}, {TS_PLAIN, 1, 16, 1, true},
    {TS_INT4, 2, 4, 1, true}, {TS_INT4, 2, 4, 2, true, true},
    {TS_PLAIN, 2, 8, 1}, {TS_INT8, 2, 8, 1}, {TS_INT4, 2, 8, 1}, {TS_INT4, 2, 8, 1, false, true},
    {TS_INT4, 2, 8, 1, true}, {TS_INT4, 2, 8, 1, true, true},
    {TS_PLAIN, 1, 10, 1, true, false, true}, {TS_PLAIN, 1, 16, 1, true, false, true},
    {TS_PLAIN, 1, 20, 1, true, false, true}, {TS_PLAIN, 1, 24, 1, true, false, true}, {TS_PLAIN, 2, 10, 1, true, false, true},
    {TS_PLAIN, 2, 18, 1, true, true, true}, {TS_PLAIN, 1, 32, 1, true, true, true},
    {TS_PLAIN, 1, 5, 2}, {TS_PLAIN, 1, 5, 2, true},
    {TS_UINT4, 2, 1, 2}, {TS_UINT4, 2, 2, 2}, {TS_UINT4, 2, 4, 1}, {TS_UINT4, 2, 8, 1}, {TS_UINT4, 2, 8, 1, true},
    {TS_FP8, 2, 1, 2}, {TS_FP8, 2, 2, 2}, {TS_FP8, 2, 4, 1}, {TS_FP8, 2, 8, 1}, {TS_FP8, 2, 10, 1, true, false, true},
    {TS_FP4, 2, 1, 2}, {TS_FP4, 2, 2, 2}, {TS_FP4, 2, 4, 1}, {TS_FP4, 2, 8, 1}, {TS_FP4, 2, 8, 1, true},
};
// clang-format on

struct gemm_geometry {
    int kind;       // in GEMM_KINDS
    int splits;     // 1, 2, 4 or 8
    int sharers;    // warps that take a split each of one strip
    bool is_spread; // each split is a task of its own, and a second kernel adds them
    int resident;   // blocks on a multiprocessor
    int strips;     // in a task

    int task_units; // of weight rows
    int task_rows;  // of inputs, at most
    int groups;     // of strips, in a full member
    int works;      // of a dense GEMM: for each member, its rows as many at a time as a task takes
    int tasks_per_work;
    // If this is not 0, the blocks take tasks in turn, and go through all the groups for this many works at a time.
    // Tasks that run together then share their weights and inputs in L2.
    int works_together;
    // A slot holds a run for each warp, and then the inputs that those meet.
    int input_rows; // that it has room for
    int band_bytes, weight_bytes, slot_bytes;
    int first_slot, slots; // the first is an offset in bytes
    int blocks, shared_bytes;
};

// The one that a model of the GPU expects to be fastest. It has no blocks if `only_kind` does not suit the GEMM.
constexpr int ANY_KIND = -1;
gemm_geometry choose_geometry(const gpu &device, const gemm &job, int only_kind = ANY_KIND);

} // namespace ts_cuda
