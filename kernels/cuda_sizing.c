#include "kernels/cuda_sizing.h"

static bool wants_tiles(const ts_device *device, const ts_matrix_shape *shape) {
    return !device->portable && shape->activations == TS_BF16 && shape->inputs % TS_TILE_COLUMNS == 0 &&
           shape->narrow.inputs % TS_TILE_COLUMNS == 0;
}

static size_t attention_scratch_bytes(const ts_device *device, const ts_attention_shape *shape, int max_rows) {
    enum {
        MOST_SEGMENTS = 128,
        SPARE_PARTS = 65536 /* for giving segments blocks of their own: 135 MB with MLA's heads */
    };
#define OR_MATCHES(key, value, offset)                                                                                 \
    || (shape->key_width == (key) && shape->value_width == (value) && shape->value_offset == (offset))
    if (device->portable || !(false TS_TUNED_HEADS(OR_MATCHES))) {
        return 0;
    }
    size_t heads = (size_t)max_rows * shape->heads;
    size_t spare = heads * MOST_SEGMENTS < SPARE_PARTS ? heads * MOST_SEGMENTS : SPARE_PARTS;
    return (heads > spare ? heads : spare) * ts_attention_part_bytes(shape);
}

/* cudaMalloc gives a large block whole 2 MiB pages, and packs small ones into shared pages. */
static size_t allocated_bytes(size_t bytes) {
    size_t unit = bytes > (1U << 20) ? 2U << 20 : 512;
    return (bytes + unit - 1) / unit * unit;
}

const ts_sizing TS_CUDA_SIZING = {wants_tiles, attention_scratch_bytes, allocated_bytes};
