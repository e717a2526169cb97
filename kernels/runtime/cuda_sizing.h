/* The CUDA backend's choices that decide how much memory a model takes. They are plain C, so that a build without CUDA
 * can plan for a GPU. */
#ifndef TS_KERNELS_RUNTIME_CUDA_SIZING_H
#define TS_KERNELS_RUNTIME_CUDA_SIZING_H

#include "kernels/runtime/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The heads that tensor-core attention is built for: X(key width, value width, value offset). */
#define TS_TUNED_HEADS(X) X(576, 512, 0) X(256, 256, 256) X(128, 128, 128) X(64, 64, 64)

enum {
    TS_TILE_COLUMNS = 32,           /* a tiled matrix has a multiple of this many inputs */
    TS_MAX_TUNED_CONTEXT = 1 << 24, /* tokens, in tensor-core attention */
    TS_MOST_KV_SPLITS = 2024        /* that it cuts them into */
};

extern const ts_backend_sizing TS_CUDA_SIZING;

/* What tensor-core attention keeps of one KV split of one head: its sums in BF16, its highest score and its total. */
static inline size_t ts_attention_partial_bytes(const ts_attention_shape *shape) {
    return shape->value_width * sizeof(uint16_t) + 2 * sizeof(float);
}

#ifdef __cplusplus
}
#endif
#endif
