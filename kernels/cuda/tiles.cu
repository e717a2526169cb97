// Rearranging checkpoint rows into tiles, on the GPU.
#include "kernels/cuda/tiles.cuh"

#include "kernels/cuda/cuda.cuh"

namespace ts_cuda {
namespace {

struct tiling {
    ts_member member;
    bool gated, int4;
    int first_row, rows;
    const uint32_t *values; // the slab, in device memory
    const uint16_t *scales;
};

// A thread for each word of the slab.
__global__ void tile_kernel(const tiling job) {
    const ts_member &member = job.member;
    const int per_word = job.int4 ? OCTET : 2;
    const int row_words = member.inputs / per_word;
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= job.rows * row_words) {
        return;
    }
    const int row = tiled_row(member, job.gated, job.first_row + index / row_words);
    const int column = index % row_words * per_word;
    auto *words = reinterpret_cast<uint32_t *>(member.values);
    uint32_t word = job.values[index];
    if (!job.int4) {
        words[bf16_word(member, row, column)] = word;
        return;
    }
    uint32_t shuffled = 0;
    for (int i = 0; i < OCTET; i++) {
        shuffled |= (word >> 4 * i & 15U) << int4_shift(i);
    }
    words[int4_word(member, row, column)] = shuffled;
    if (column % CHUNK == 0) {
        reinterpret_cast<uint16_t *>(member.scales)[int4_scale_index(member, row, column)] =
            job.scales[index / (CHUNK / OCTET)];
    }
}

} // namespace

void write_tiles(ts_device *device, ts_matrix *matrix, int member, int first_row, const ts_matrix_rows *slab) {
    constexpr int THREADS = 256;
    char *values = gpu_of(device)->slab;
    char *scales = values + TS_MAX_SLAB_BYTES;
    size_t value_bytes = slab->rows * slab->value_stride;
    ts_device_copy(device, values, slab->values, value_bytes);
    ts_device_copy(device, scales, slab->scales, slab->rows * slab->scale_stride);
    launch<tile_kernel>(device, ts_ceil_div(int(value_bytes / sizeof(uint32_t)), THREADS), THREADS,
                        tiling{ts_member_of(matrix, member), matrix->shape.gated, matrix->shape.int4, first_row,
                               slab->rows, reinterpret_cast<const uint32_t *>(values),
                               reinterpret_cast<const uint16_t *>(scales)});
}

} // namespace ts_cuda
