// Prepacked weights: the layout of each member of a tiled matrix. Weights are the tensor cores' A operand, stored in
// fragment order, so that long runs of them are copied to shared memory as they are, and read from there without bank
// conflicts.
//
// Rows go in units of 16 and columns in chunks of 32, which take two instructions. A band is one unit in BF16 and two
// if quantised, and a tile is one chunk of a band; a member is [band][chunk][tile]. Of each octet of a chunk's columns,
// thread t holds pair t (core/mma.cuh).
//
//   BF16 tile  [instruction: 2][lane: 32][the A fragment: 4 words]
//   8-bit tile [unit: 2][lane: 32][instruction: 2][rows g and g + 8: a word of 2 pairs each], then the scales
//   4-bit tile [lane: 32][unit: 2][rows g and g + 8: a word of 4 pairs each], then the scales
//   scales     [g: 8][unit: 2][rows g and g + 8]: BF16 for INT4 and INT8, float32 for UINT4, and two bytes for FP4,
//              whose bits fp4_bits.cuh places. FP8's are float32, and four values of g share each.
//
// A unit's rows g and g + 8, whose sums one thread ends with, are neighbouring outputs, or an output's gate and up
// rows.
#pragma once

#include "kernels/cuda/gemm/fp4_bits.cuh"
#include "kernels/math/levels.h"
#include "kernels/runtime/cuda_sizing.h"

namespace ts_cuda {

constexpr int UNIT_ROWS = 16;
constexpr int CHUNK = TS_TILE_COLUMNS;
constexpr int OCTET = 8; // columns in 16 bytes of input; also the input rows of one instruction
static_assert(CHUNK == TS_INT4_GROUP && 2 * UNIT_ROWS == TS_TILE_ROWS);

struct tile_format {
    ts_encoding encoding; // plain values are BF16

    __host__ __device__ constexpr bool is_quantised() const {
        return encoding != TS_PLAIN;
    }

    __host__ __device__ constexpr int bits() const {
        return encoding == TS_PLAIN ? 16 : encoding == TS_INT8 || encoding == TS_FP8 ? 8 : 4;
    }

    __host__ __device__ constexpr int band_rows() const {
        return is_quantised() ? 2 * UNIT_ROWS : UNIT_ROWS;
    }

    __host__ __device__ constexpr int value_bytes() const {
        return band_rows() * CHUNK * bits() / 8;
    }

    __host__ __device__ constexpr int tile_bytes() const {
        return value_bytes() + band_rows() * TS_TILE_SCALE_BYTES(encoding);
    }

    // Where in a tile the four scales of the threads with this g begin.
    __host__ __device__ constexpr int scales_offset(int g) const {
        return value_bytes() + (encoding == TS_FP8 ? g / 4 : g) * 4 * scale_bytes();
    }

    __host__ __device__ constexpr int scale_bytes() const {
        return encoding == TS_UINT4 || encoding == TS_FP8 ? 4 : 2;
    }

    // Weights are dequantised this many times too small (dequant.cuh), and their sums multiplied back.
    __host__ __device__ constexpr float sum_factor() const {
        return encoding == TS_PLAIN || encoding == TS_UINT4 ? 1.0F : 0x1p40F;
    }

    // Whether it is built for experts, whose tasks seldom have all their rows.
    __host__ __device__ constexpr bool skips_octets() const {
        return encoding == TS_INT4 || encoding == TS_FP4;
    }

    // The chunks that a warp multiplies between two waits: about 2 KB.
    __host__ __device__ constexpr int run_chunks() const {
        return bits() == 4 ? 4 : 2;
    }
};

__host__ __device__ inline tile_format format_of(const ts_matrix_shape &shape) {
    return {shape.format.encoding};
}

// Where one weight of a tiled member is.
struct tiled_weight {
    uint32_t *word;
    int shift;     // of its bits in the word, unless it is FP4
    void *scale;   // if it is quantised
    float *factor; // if its rows have them

    // `logical_row` counts as ts_matrix_write does.
    __device__ tiled_weight(const ts_matrix_shape &shape, const ts_member &member, int logical_row, int column) {
        const tile_format format = format_of(shape);
        const int row = shape.gated ? logical_row % member.outputs * 2 + logical_row / member.outputs : logical_row;
        char *tile = member.values + (size_t(row / format.band_rows()) * (member.inputs / CHUNK) + column / CHUNK) *
                                         format.tile_bytes();
        const int unit = row % format.band_rows() / UNIT_ROWS;
        const int group = row % UNIT_ROWS / 2;
        const int octet = column % CHUNK / OCTET;
        word = reinterpret_cast<uint32_t *>(tile) + (group * 4 + column % OCTET / 2) * 4 + row % 2;
        scale = tile + format.scales_offset(group) + (unit * 2 + row % 2) * format.scale_bytes();
        factor = reinterpret_cast<float *>(member.scales) + row;
        // A pair's columns lie 16 bits apart, so that one mask puts them into the two halves of a register.
        shift = column % 2 * 16;
        if (format.encoding == TS_PLAIN) {
            word += octet / 2 * 128 + octet % 2 * 2;
        } else if (format.bits() == 8) {
            word += unit * 128 + octet / 2 * 2;
            shift += octet % 2 * 8;
        } else {
            word += unit * 2;
            shift += octet * 4;
        }
    }
};

} // namespace ts_cuda
