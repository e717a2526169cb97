// How a tensor-core product is cut up among blocks and warps.
//
// The exactness rule is kept by dealing the runs of a row's chunks out, in turn, to `pieces` that the matrix's shape
// alone decides. Each piece is one chain of instructions from zero, and the pieces are added in order. Everything else
// here may follow the number of rows, because it changes only who does which piece.
#pragma once

#include "kernels/cuda/gemm/gemm.cuh"
#include "kernels/cuda/gemm/tiles.cuh"

namespace ts_cuda {

constexpr int MULTIPLYING_WARPS = 8;
constexpr int MOST_SLOTS = 8;
constexpr int PRODUCT_SHARED_BYTES = TS_MAX_SHARED_BYTES - 1024;
constexpr int PRODUCT_HEADER_BYTES = 128;             // of shared memory, for the ring's barriers
constexpr int CHUNK_BYTES = CHUNK * sizeof(uint16_t); // of an input row
constexpr int PANEL_ROW_BYTES = 2 * CHUNK_BYTES;
constexpr size_t SPREAD_BYTES = WORKSPACE_BYTES / 2; // for each product of a pair
constexpr int FRAGMENT_BYTES = UNIT_ROWS * OCTET * sizeof(float);

// What a kernel is built for.
struct product_kind {
    int bits;
    int units;    // in a warp's strip of weight rows
    int octets;   // of input rows in a task
    int resident; // blocks that fit a multiprocessor's registers
    // Hopper's wgmma rounds exactly as its mma.sync does, which the tests of row invariance check.
    bool uses_wgmma;
    bool has_one_piece; // in a task, which saves the registers of the totals

    __host__ __device__ constexpr int fragments() const {
        return units * octets;
    }

    // Whether it is also built for two products in one launch, which pays only for small ones.
    __host__ __device__ constexpr bool takes_pairs() const {
        return bits == 16 && units == 1 && octets <= 4;
    }

    // Sharers hand their sums over in shared memory, and the four warps of a wgmma must be at the same columns.
    __host__ __device__ constexpr int most_sharers() const {
        return has_one_piece ? 1 : uses_wgmma ? (fragments() <= 8 ? 2 : 1) : fragments() <= 4 ? MULTIPLYING_WARPS : 1;
    }
};

// clang-format off
constexpr product_kind PRODUCT_KINDS[] = {
    {16, 1, 1, 2}, {16, 1, 2, 2}, {16, 1, 4, 2}, {16, 1, 8, 1},
    {16, 2, 1, 2}, {16, 2, 2, 2}, {16, 2, 4, 1}, {16, 2, 8, 1, false, true},
    {8, 2, 1, 2}, {8, 2, 2, 2}, {8, 2, 4, 1},
    {4, 2, 1, 2}, {4, 2, 2, 2}, {4, 2, 4, 1},
    {16, 1, 4, 2, true}, {16, 1, 8, 1, true}, {16, 1, 8, 2, true, true}, {16, 1, 16, 1, true},
    {4, 2, 4, 1, true}, {4, 2, 4, 2, true, true},
};
// clang-format on

struct product_geometry {
    int kind;       // in PRODUCT_KINDS
    int pieces;     // 1, 2, 4 or 8
    int sharers;    // warps that take a piece each of one strip
    bool is_spread; // each piece is a task of its own, and a second kernel adds them

    int strips;     // in a task
    int task_units; // of weight rows
    int task_rows;  // of inputs, at most
    int groups;     // of strips, in a full member
    int works;      // of a dense product: for each member, its rows as many at a time as a task takes
    int tasks_per_work;
    // A slot holds a run for each warp, and then the inputs that those meet.
    int input_rows; // that it has room for
    int band_bytes, weight_bytes, slot_bytes;
    int first_slot, slots; // the first is an offset in bytes
    int blocks, shared_bytes;
};

// The one that a model of the GPU expects to be fastest. It has no blocks if `only_kind` does not suit the product.
constexpr int ANY_KIND = -1;
product_geometry choose_geometry(const gpu &device, const product &job, int only_kind = ANY_KIND);

} // namespace ts_cuda
