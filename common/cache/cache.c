#include "common/cache/cache.h"

#include "kernels/base/arithmetic.h"
#include "kernels/profile/random.h"

#include <math.h>

ts_status ts_cache_create(ts_device *device, ts_arena *arena, const ts_model_limits *limits, int layers, int width,
                          ts_cache *out) {
    TS_TRY(ts_device_sync(device));
    if (limits->cache_tokens < 1 || limits->cache_tokens > TS_MAX_CACHE_TOKENS) {
        return TS_FAIL(TS_INVALID, "a cache holds 1 to %d tokens, not %d", TS_MAX_CACHE_TOKENS, limits->cache_tokens);
    }
    int pages = ts_ceil_div(limits->cache_tokens, TS_PAGE_TOKENS);
    out->layers = layers;
    out->slots = pages * TS_PAGE_TOKENS;
    out->rows = ts_arena_view(arena, limits->dtype, (size_t)layers * out->slots, width);
    ts_status status = ts_device_sync(device);
    if (status != TS_OK) {
        return TS_FAIL(status, "a cache of %d tokens does not fit: %s", out->slots, ts_error_message());
    }
    return ts_page_pool_create(pages, &out->pool);
}

void ts_cache_fill_random(ts_device *device, const ts_cache *cache, uint64_t seed) {
    for (int layer = 0; layer < cache->layers; layer++) {
        ts_random_fill(device, ts_cache_layer(cache, layer), cache->slots, cache->rows.stride, 0, sqrtf(3),
                       seed + layer);
    }
}

ts_view ts_cache_layer(const ts_cache *cache, int layer) {
    return ts_view_from_row(cache->rows, (size_t)layer * cache->slots);
}
