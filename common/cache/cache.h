/* A paged KV cache on a device, the states of any recurrent layers, and the pool that hands both out. */
#ifndef TS_COMMON_CACHE_CACHE_H
#define TS_COMMON_CACHE_CACHE_H

#include "common/cache/limits.h"
#include "common/cache/pages.h"
#include "kernels/ops.h"

/* What a model keeps on one rank. */
typedef struct ts_cache_shape {
    int layers;    /* that attend */
    int width;     /* a token's elements in each */
    int sensitive; /* the last of those, which an FP8 cache keeps in BF16 */
    bool is_recurrent;
    size_t state_floats; /* of one sequence, over all the recurrent layers */
} ts_cache_shape;

/* The arena owns its memory. */
typedef struct ts_cache {
    ts_cache_shape shape;
    int slots;
    ts_view rows;       /* [layers * slots, width], or in FP8 the bytes of a row */
    ts_view working;    /* only in FP8. [slots, width]: the layer in hand, in the activations' type */
    float *states;      /* [the pool's states, state_floats] */
    ts_page_pool *pool; /* the caller destroys it */
} ts_cache;

ts_status ts_cache_create(ts_device *device, ts_arena *arena, const ts_model_limits *limits, ts_cache_shape shape,
                          ts_cache *out);

/* Queues the filling of every slot with random values of deviation about 1, as a context to time steps against. */
void ts_cache_fill_random(ts_device *device, const ts_cache *cache, uint64_t seed);

/* A layer of `rows`. */
ts_view ts_cache_stored(const ts_cache *cache, int layer);

/* [slots, width]: where a batch's keys and values are written. Before another layer is, attention must read them, with
 * ts_cache_fp8_layer as its `fp8`, or else ts_cache_settle must keep them. */
ts_view ts_cache_layer(const ts_cache *cache, int layer);
ts_fp8_layer ts_cache_fp8_layer(const ts_cache *cache, int layer);
void ts_cache_settle(ts_device *device, const ts_cache *cache, int layer, const ts_batch *batch, int first_row);

#endif
