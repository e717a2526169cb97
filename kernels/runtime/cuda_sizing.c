#include "kernels/runtime/cuda_sizing.h"

static bool wants_tiles(const ts_device *device, const ts_matrix_shape *shape) {
    return !device->portable && shape->activations == TS_BF16 && shape->inputs % TS_TILE_COLUMNS == 0 &&
           shape->narrow.inputs % TS_TILE_COLUMNS == 0;
}

static size_t attention_scratch_bytes(const ts_device *device, const ts_attention_shape *shape, int max_rows) {
    enum {
        PASS_BYTES = 262144 * 1032 /* a step that makes more partials than this takes several passes */
    };
#define OR_MATCHES(key, value, offset)                                                                                 \
    || (shape->key_width == (key) && shape->value_width == (value) && shape->value_offset == (offset))
    if (device->portable || !(false TS_TUNED_HEADS(OR_MATCHES))) {
        return 0;
    }
    size_t row_bytes = (size_t)shape->heads * TS_MOST_KV_SPLITS * ts_attention_partial_bytes(shape);
    size_t bytes = max_rows * row_bytes < PASS_BYTES ? max_rows * row_bytes : PASS_BYTES;
    return bytes > row_bytes ? bytes : row_bytes;
}

/* cudaMalloc gives a large block whole 2 MiB pages, and packs small ones into shared pages. */
static size_t allocated_bytes(size_t bytes) {
    size_t unit = bytes > (1U << 20) ? 2U << 20 : 512;
    return (bytes + unit - 1) / unit * unit;
}

const ts_backend_sizing TS_CUDA_SIZING = {wants_tiles, attention_scratch_bytes, allocated_bytes};
