// BF16 and INT4 products on tensor cores, with dequantisation and SwiGLU fused.
//
// The exactness rule is kept by cutting the inputs' width into pieces that the matrix's shape alone decides. Each piece
// is one chain of instructions from zero, and the pieces are added in order. With few rows, a block's warps take a
// piece each, to keep enough loads in flight; with many, one warp takes them all in turn. The sums are the same.
#include "kernels/cuda/product.cuh"
#include "kernels/cuda/tensor_cores.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/formulas.h"

namespace ts_cuda {
namespace {

constexpr int MAX_PIECES = 8;

struct tiled_product : product {
    int pieces; // 1, 2, 4 or 8
};

int pieces_for(const ts_matrix &matrix) {
    constexpr int ENOUGH_WARPS = 8192;
    constexpr int FEWEST_CHUNKS = 4;   // in a piece
    constexpr int TYPICAL_MEMBERS = 8; // of a stack that one row uses
    int strips = matrix.full.rows / (matrix.shape.int4 ? TS_TILE_ROWS : UNIT_ROWS);
    int warps = strips * ts_min(matrix.shape.count, TYPICAL_MEMBERS);
    int pieces = 1;
    while (pieces < MAX_PIECES && warps * pieces < ENOUGH_WARPS &&
           matrix.shape.inputs / CHUNK >= 2 * pieces * FEWEST_CHUNKS) {
        pieces *= 2;
    }
    return pieces;
}

// One chunk of a warp's strip of weights, in registers. `index` is its tile_index, and `chunks` a row's number of them.
template <int STRIP_UNITS> struct bf16_chunk {
    static constexpr int UNITS = STRIP_UNITS;
    static constexpr int STORED_UNITS = 1;
    uint4 fragments[UNITS][2];

    __device__ void load(const ts_member &member, size_t index, int chunks) {
        const uint4 *lane = reinterpret_cast<const uint4 *>(member.values) + threadIdx.x % WARP;
#pragma unroll
        for (int unit = 0; unit < UNITS; unit++) {
            fragments[unit][0] = load_once(lane + (index + unit * chunks) * 2 * WARP);
            fragments[unit][1] = load_once(lane + (index + unit * chunks) * 2 * WARP + WARP);
        }
    }

    __device__ uint4 fragment(int unit, int instruction) const {
        return fragments[unit][instruction];
    }
};

struct int4_chunk {
    static constexpr int UNITS = 2;
    static constexpr int STORED_UNITS = 2;
    uint4 words;
    uint2 scales;

    __device__ void load(const ts_member &member, size_t index, int) {
        const int lane = threadIdx.x % WARP;
        words = load_once(reinterpret_cast<const uint4 *>(member.values) + index * WARP + lane);
        scales = __ldg(reinterpret_cast<const uint2 *>(member.scales) + index * 8 + lane / 4);
    }

    // A nibble under the exponent of 128 is the BF16 number 128 + nibble. Taking 136 away is exact, and the scale then
    // rounds once, as it does in the checkpoint's own decompression.
    __device__ static uint32_t dequantize(uint32_t word, int pair, uint32_t scale_twice) {
        uint32_t value;
        asm("lop3.b32 %0, %1, 0x000f000f, 0x43004300, 0xea;" : "=r"(value) : "r"(word >> 4 * pair)); // (a & b) | c
        constexpr uint32_t ONES = 0x3f803f80U, MINUS_136 = 0xc308c308U, MINUS_ZEROS = 0x80008000U;
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(value) : "r"(ONES), "r"(MINUS_136));
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(value) : "r"(scale_twice), "r"(MINUS_ZEROS));
        return value;
    }

    __device__ uint4 fragment(int unit, int instruction) const {
        uint32_t upper = unit == 0 ? words.x : words.z;
        uint32_t lower = unit == 0 ? words.y : words.w;
        uint32_t both_scales = unit == 0 ? scales.x : scales.y;
        uint32_t upper_scale = __byte_perm(both_scales, 0, 0x1010);
        uint32_t lower_scale = __byte_perm(both_scales, 0, 0x3232);
        int pair = 2 * instruction;
        return {dequantize(upper, pair, upper_scale), dequantize(lower, pair, lower_scale),
                dequantize(upper, pair + 1, upper_scale), dequantize(lower, pair + 1, lower_scale)};
    }
};

// One warp's share of a product: a strip of units against OCTETS octets of input rows.
template <typename Chunk, int OCTETS> struct warp_product {
    static constexpr int UNITS = Chunk::UNITS;
    // Chunks whose loads are issued together: as many as the registers allow.
    static constexpr int DEPTH = OCTETS <= 2 ? 4 : 2;
    using sums = float4[UNITS][OCTETS];

    const tiled_product &job;
    const work mine;
    const ts_member member;
    const int first_unit;
    const int chunks;
    size_t first_tile;
    const uint4 *inputs[OCTETS]; // this thread's row of each octet, at its eight columns of chunk 0

    __device__ warp_product(const tiled_product &job, work mine, int strip)
        : job(job), mine(mine), member(ts_member_of(&job.matrix, mine.member)), first_unit(strip * UNITS),
          chunks(member.inputs / CHUNK) {
        const int lane = threadIdx.x % WARP;
        first_tile = tile_index(member, first_unit * UNIT_ROWS, 0, Chunk::STORED_UNITS * UNIT_ROWS);
#pragma unroll
        for (int octet = 0; octet < OCTETS; octet++) {
            size_t offset = job.in_offset(mine, octet * OCTET + lane / 4);
            inputs[octet] = static_cast<const uint4 *>(job.in.data) + offset / OCTET + lane % 4;
        }
    }

    __device__ bool exists() const {
        return first_unit * UNIT_ROWS < member.rows;
    }

    template <int COUNT> __device__ void add_chunks(sums &sum, int first) const {
        Chunk weights[COUNT];
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            weights[i].load(member, first_tile + first + i, chunks);
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            uint4 in[OCTETS];
#pragma unroll
            for (int octet = 0; octet < OCTETS; octet++) {
                in[octet] = __ldg(inputs[octet] + (first + i) * (CHUNK / OCTET));
            }
#pragma unroll
            for (int step = 0; step < 2 * UNITS; step++) {
                const int unit = step % UNITS;
                const bool second = step >= UNITS;
                const uint4 fragment = weights[i].fragment(unit, second);
#pragma unroll
                for (int octet = 0; octet < OCTETS; octet++) {
                    multiply_add(sum[unit][octet], fragment, second ? in[octet].z : in[octet].x,
                                 second ? in[octet].w : in[octet].y);
                }
            }
        }
    }

    // `sum` starts at zero.
    __device__ void add_piece(sums &sum, int piece) const {
        int chunk = piece * chunks / job.pieces;
        const int end = (piece + 1) * chunks / job.pieces;
#pragma unroll 1
        for (; chunk + DEPTH <= end; chunk += DEPTH) {
            add_chunks<DEPTH>(sum, chunk);
        }
#pragma unroll 1
        for (; chunk < end; chunk++) {
            add_chunks<1>(sum, chunk);
        }
    }

    // This thread's sums for weight rows g and g + 8 of a unit, against one input row.
    __device__ void write_pair(int unit, int index, float upper, float lower) const {
        const ts_matrix_shape &shape = job.matrix.shape;
        const int output = (first_unit + unit) * (shape.gated ? OCTET : UNIT_ROWS) + threadIdx.x % WARP / 4;
        if (index >= mine.count || output >= member.outputs) {
            return;
        }
        const int row = job.out_row(mine, index);
        const int column = mine.member * job.out_step + output;
        store(job.out, row, column, shape.gated ? ts_swiglu(upper, lower) : upper);
        if (!shape.gated && output + OCTET < member.outputs) {
            store(job.out, row, column + OCTET, lower);
        }
    }

    __device__ void write(int unit, int octet, float4 total) const {
        const int index = octet * OCTET + threadIdx.x % 4 * 2;
        write_pair(unit, index, total.x, total.z);
        write_pair(unit, index + 1, total.y, total.w);
    }
};

// MAX_PIECES warps: one for each piece of as many strips as that allows. With one octet the kernel only waits for
// memory, and three blocks on a multiprocessor keep more loads in flight.
template <typename Chunk, int OCTETS>
__global__ void __launch_bounds__(MAX_PIECES *WARP, OCTETS == 1 ? 3 : 2)
    few_rows_kernel(const __grid_constant__ tiled_product job) {
    using share = warp_product<Chunk, OCTETS>;
    constexpr int FRAGMENTS = Chunk::UNITS * OCTETS;
    __shared__ float4 piece_sums[MAX_PIECES][FRAGMENTS][WARP];
    const work mine = job.block_work(OCTETS * OCTET);
    if (mine.count == 0) {
        return;
    }
    const int lane = threadIdx.x % WARP;
    const int warp = threadIdx.x / WARP;
    const int piece = warp % job.pieces;
    const share strip(job, mine, (blockIdx.y * MAX_PIECES + warp) / job.pieces);
    if (strip.exists()) {
        typename share::sums sum = {};
        strip.add_piece(sum, piece);
#pragma unroll
        for (int i = 0; i < FRAGMENTS; i++) {
            piece_sums[warp][i][lane] = sum[i / OCTETS][i % OCTETS];
        }
    }
    __syncthreads();
    for (int i = piece; strip.exists() && i < FRAGMENTS; i += job.pieces) {
        float4 total = {};
        for (int other = 0; other < job.pieces; other++) {
            total = total + piece_sums[warp - piece + other][i][lane];
        }
        strip.write(i / OCTETS, i % OCTETS, total);
    }
}

constexpr int MANY_WARPS = 4;
constexpr int MANY_OCTETS = 8;

// A warp for each strip. A block's warps read the same inputs, which therefore come from L1.
template <typename Chunk>
__global__ void __launch_bounds__(MANY_WARPS *WARP, 2) many_rows_kernel(const __grid_constant__ tiled_product job) {
    using share = warp_product<Chunk, MANY_OCTETS>;
    constexpr int FRAGMENTS = Chunk::UNITS * MANY_OCTETS;
    __shared__ float4 totals[FRAGMENTS][MANY_WARPS * WARP]; // each thread's own: they are touched once a piece
    const work mine = job.block_work(MANY_OCTETS * OCTET);
    if (mine.count == 0) {
        return;
    }
    const share strip(job, mine, blockIdx.y * MANY_WARPS + threadIdx.x / WARP);
    if (!strip.exists()) {
        return;
    }
    for (int piece = 0; piece < job.pieces; piece++) {
        typename share::sums sum = {};
        strip.add_piece(sum, piece);
#pragma unroll
        for (int i = 0; i < FRAGMENTS; i++) {
            float4 &total = totals[i][threadIdx.x];
            total = (piece == 0 ? float4{} : total) + sum[i / MANY_OCTETS][i % MANY_OCTETS];
        }
    }
    for (int i = 0; i < FRAGMENTS; i++) {
        strip.write(i / MANY_OCTETS, i % MANY_OCTETS, totals[i][threadIdx.x]);
    }
}

int strips_of(const tiled_product &job, int units) {
    return job.matrix.full.rows / (units * UNIT_ROWS);
}

template <typename Chunk, int OCTETS> void launch_few_rows(ts_device *device, const tiled_product &job) {
    int blocks = ts_ceil_div(strips_of(job, Chunk::UNITS) * job.pieces, MAX_PIECES);
    launch<few_rows_kernel<Chunk, OCTETS>>(device, job.grid(OCTETS * OCTET, blocks), MAX_PIECES * WARP, job);
}

// Wide strips read the inputs half as often, and narrow ones make twice the blocks.
template <typename Narrow, typename Wide> void launch_for_rows(ts_device *device, const tiled_product &job) {
    const int multiprocessors = gpu_of(device)->multiprocessors;
    const int rows = job.is_routed() ? job.experts.work_rows : job.rows;
    const dim3 many = job.grid(MANY_OCTETS * OCTET, ts_ceil_div(strips_of(job, Wide::UNITS), MANY_WARPS));
    const size_t many_blocks = size_t(many.x) * many.y * many.z;
    if (rows <= OCTET) {
        launch_few_rows<Narrow, 1>(device, job);
    } else if (rows <= 2 * OCTET) {
        launch_few_rows<Narrow, 2>(device, job);
    } else if (rows > 4 * OCTET && (job.is_routed() || many_blocks >= size_t(multiprocessors))) {
        launch<many_rows_kernel<Wide>>(device, many, MANY_WARPS * WARP, job);
    } else if (many_blocks * MANY_WARPS * job.pieces >= size_t(multiprocessors) * MAX_PIECES) {
        launch_few_rows<Wide, 4>(device, job);
    } else {
        launch_few_rows<Narrow, 4>(device, job);
    }
}

} // namespace

void multiply_on_tensor_cores(ts_device *device, const product &job) {
    const tiled_product tiled = {job, pieces_for(job.matrix)};
    if (job.matrix.shape.int4) {
        launch_for_rows<int4_chunk, int4_chunk>(device, tiled);
    } else {
        launch_for_rows<bf16_chunk<1>, bf16_chunk<2>>(device, tiled);
    }
}

} // namespace ts_cuda
