// Weight prepacking: this rearranges a checkpoint's rows into tiles, on the GPU.
#include "kernels/cuda/gemm/tiles.cuh"

#include "kernels/cuda/core/cuda.cuh"

namespace ts_cuda {
namespace {

struct tiling {
    ts_matrix_shape shape;
    ts_member member;
    int first_row, rows;
    const uint32_t *values; // the slab, in device memory
    const void *scales;
    const float *factors;
};

// `chunk` counts through the slab's rows.
__device__ void place_scale(const tiling &job, int chunk, void *to) {
    const ts_encoding encoding = job.shape.format.encoding;
    if (encoding == TS_FP4) {
        const float2 both = static_cast<const float2 *>(job.scales)[chunk];
        *static_cast<uint16_t *>(to) = uint16_t(placed_fp4_scale(both.x, 0) | placed_fp4_scale(both.y, 1));
    } else if (ts_has_wide_scales(encoding)) {
        const uint32_t bits = static_cast<const uint32_t *>(job.scales)[chunk];
        const uint32_t rounded = (bits + (1U << (TS_TILE_SCALE_CUT - 1))) >> TS_TILE_SCALE_CUT << TS_TILE_SCALE_CUT;
        *static_cast<uint32_t *>(to) = rounded | (encoding == TS_UINT4 ? bits & TS_ZERO_POINT_MASK : 0);
    } else {
        *static_cast<uint16_t *>(to) = static_cast<const uint16_t *>(job.scales)[chunk];
    }
}

// A thread for each word of the tiles, which holds one pair from each of some neighbouring octets.
__global__ void tile_kernel(const tiling job, const pdl_state pdl) {
    pdl.wait();
    const int bits = format_of(job.shape).bits();
    const int per_word = 32 / bits;
    const int row_words = job.member.inputs / per_word;
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= job.rows * row_words) {
        return;
    }
    const int row = index / row_words;
    const int octets = per_word / 2;
    const int column = index % row_words / 4 * octets * OCTET + index % 4 * 2;
    const tiled_weight place(job.shape, job.member, job.first_row + row, column);
    const uint32_t mask = (1U << bits) - 1;
    uint32_t word = 0;
    for (int octet = 0; octet < octets; octet++) {
        const int from = column + octet * OCTET;
        const uint32_t pair = job.values[row * row_words + from / per_word] >> from % per_word * bits;
        const uint32_t codes = (pair & mask) | (pair >> bits & mask) << 16;
        if (job.shape.format.encoding == TS_FP4) {
            const float scale = static_cast<const float *>(job.scales)[index / 4 * 2 + octet / 2];
            word |= placed_fp4_codes(scale == 0.0F ? 0 : scale < 0.0F ? codes ^ 0x00080008U : codes, octet);
        } else {
            word |= codes << octet * bits;
        }
    }
    *place.word = word;
    if (bits < 16 && column % CHUNK == 0) {
        place_scale(job, index / (CHUNK / per_word), place.scale);
    }
    if (column == 0 && ts_has_factors(job.shape.format.encoding)) {
        *place.factor = job.factors[row];
    }
}

} // namespace

void write_tiles(ts_device *device, ts_matrix *matrix, int member, int first_row, const ts_matrix_rows *slab) {
    constexpr int THREADS = 256;
    char *values = gpu_of(device)->workspace;
    char *scales = values + TS_MAX_SLAB_BYTES;
    float *factors = reinterpret_cast<float *>(scales + TS_MAX_SLAB_BYTES / 2);
    size_t value_bytes = slab->rows * slab->value_stride;
    ts_device_copy(device, values, slab->values, value_bytes);
    ts_device_copy(device, scales, slab->scales, slab->rows * slab->scale_stride);
    ts_device_copy(device, factors, slab->factors, slab->factors != nullptr ? slab->rows * sizeof(float) : 0);
    launch<tile_kernel>(device, ts_ceil_div(int(value_bytes / sizeof(uint32_t)), THREADS), THREADS,
                        tiling{matrix->shape, ts_member_of(matrix, member), first_row, slab->rows,
                               reinterpret_cast<const uint32_t *>(values), scales, factors},
                        {pdl_trigger::none});
}

} // namespace ts_cuda
