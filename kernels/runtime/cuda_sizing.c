#include "kernels/runtime/cuda_sizing.h"

static bool wants_tiles(const ts_device *device, const ts_matrix_shape *shape) {
    return !device->portable && shape->activations == TS_BF16 && shape->inputs % TS_TILE_COLUMNS == 0 &&
           shape->narrow.inputs % TS_TILE_COLUMNS == 0;
}

static size_t attention_scratch_bytes(const ts_device *device, const ts_attention_shape *shape, int max_rows) {
    enum {
        PASS_PARTS = 131072 /* 135 MB with MLA's heads; a step that makes more parts takes several passes */
    };
#define OR_MATCHES(key, value, offset)                                                                                 \
    || (shape->key_width == (key) && shape->value_width == (value) && shape->value_offset == (offset))
    if (device->portable || !(false TS_TUNED_HEADS(OR_MATCHES))) {
        return 0;
    }
    size_t row_parts = (size_t)shape->heads * TS_MOST_KV_SPLITS;
    size_t parts = max_rows * row_parts < PASS_PARTS ? max_rows * row_parts : PASS_PARTS;
    return (parts > row_parts ? parts : row_parts) * ts_attention_partial_bytes(shape);
}

/* cudaMalloc gives a large block whole 2 MiB pages, and packs small ones into shared pages. */
static size_t allocated_bytes(size_t bytes) {
    size_t unit = bytes > (1U << 20) ? 2U << 20 : 512;
    return (bytes + unit - 1) / unit * unit;
}

const ts_backend_sizing TS_CUDA_SIZING = {wants_tiles, attention_scratch_bytes, allocated_bytes};
