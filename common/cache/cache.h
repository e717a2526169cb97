/* A paged KV cache on a device, and the pool that hands out its pages. */
#ifndef TS_COMMON_CACHE_CACHE_H
#define TS_COMMON_CACHE_CACHE_H

#include "common/cache/limits.h"
#include "common/cache/pages.h"
#include "kernels/device.h"

typedef struct ts_cache {
    ts_view rows; /* [layers * slots, width], owned by the arena */
    int layers, slots;
    ts_page_pool *pool; /* the caller destroys it */
} ts_cache;

ts_status ts_cache_create(ts_device *device, ts_arena *arena, const ts_model_limits *limits, int layers, int width,
                          ts_cache *out);

/* Queues the filling of every slot with random values of deviation 1, as a context to time steps against. */
void ts_cache_fill_random(ts_device *device, const ts_cache *cache, uint64_t seed);

/* [slots, width] */
ts_view ts_cache_layer(const ts_cache *cache, int layer);

#endif
