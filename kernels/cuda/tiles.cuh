// The layout of each member of a tiled matrix. Weights are the tensor cores' A operand, stored in fragment order, so
// that a warp streams them from memory straight into registers, 512 contiguous bytes a load.
//
// Rows go in units of 16 and columns in chunks of 32. A product does not care in which order a chunk's columns meet
// the tensor core, provided that the inputs use the same one. So thread t takes the eight columns from 8t on, and reads
// its inputs with one 16-byte load; its first four go into one instruction and its last four into the next.
//
//   BF16 values  [unit][chunk][instruction: 2][lane: 32][the A fragment: 4 words]
//   INT4 values  [two units][chunk][lane: 32][rows g, g + 8, g + 16, g + 24: a word of 8 nibbles each]
//   INT4 scales  [two units][chunk][g: 8][the same four rows]
//
// In a gated matrix a unit is eight gate rows and then their eight up rows, so one thread ends with both sums.
#pragma once

#include "kernels/cuda_sizing.h"

namespace ts_cuda {

constexpr int UNIT_ROWS = 16;
constexpr int CHUNK = TS_TILE_COLUMNS;
constexpr int OCTET = 8; // a thread's columns of a chunk; also the input rows of one instruction
static_assert(CHUNK == TS_INT4_GROUP && 2 * UNIT_ROWS == TS_TILE_ROWS);

// Where a row, as ts_matrix_write numbers them, is held.
__device__ inline int tiled_row(const ts_member &member, bool gated, int row) {
    int output = row % member.outputs;
    return gated ? output / OCTET * UNIT_ROWS + row / member.outputs * OCTET + output % OCTET : row;
}

// Which chunk of which strip of `strip_rows` rows holds a weight.
__device__ inline size_t tile_index(const ts_member &member, int row, int column, int strip_rows) {
    return size_t(row / strip_rows) * (member.inputs / CHUNK) + column / CHUNK;
}

__device__ inline int lane_of(int row, int column) {
    return row % 8 * 4 + column % CHUNK / OCTET;
}

// The 32-bit word that holds a BF16 weight and its neighbour.
__device__ inline size_t bf16_word(const ts_member &member, int row, int column) {
    size_t fragment = (tile_index(member, row, column, UNIT_ROWS) * 2 + column % OCTET / 4) * 32 + lane_of(row, column);
    return fragment * 4 + column % 4 / 2 * 2 + row % UNIT_ROWS / 8;
}

__device__ inline size_t int4_word(const ts_member &member, int row, int column) {
    return (tile_index(member, row, column, TS_TILE_ROWS) * 32 + lane_of(row, column)) * 4 + row % TS_TILE_ROWS / 8;
}

// Neighbouring columns lie 16 bits apart, so one mask puts a pair into the two halves of a register.
__device__ inline int int4_shift(int column) {
    return column % OCTET / 2 * 4 + column % 2 * 16;
}

__device__ inline size_t int4_scale_index(const ts_member &member, int row, int column) {
    return (tile_index(member, row, column, TS_TILE_ROWS) * 8 + row % 8) * 4 + row % TS_TILE_ROWS / 8;
}

} // namespace ts_cuda
