#include "common/model/cache.h"

#include "kernels/arithmetic.h"

enum {
    MAX_CACHE_TOKENS = 1 << 30
};

static int automatic_pages(ts_device *device, size_t token_bytes) {
    /* The rest is for CUDA graphs, and for the other service where both share a device. */
    size_t tokens = ts_device_free_bytes(device) / 4 * 3 / token_bytes;
    return ts_max(1, (int)(tokens < TS_AUTO_CACHE_TOKENS ? tokens : TS_AUTO_CACHE_TOKENS) / TS_PAGE_TOKENS);
}

ts_status ts_cache_create(ts_device *device, ts_arena *arena, const ts_model_limits *limits, int layers, int width,
                          ts_cache *out) {
    TS_TRY(ts_device_sync(device));
    if (limits->cache_tokens < 0 || limits->cache_tokens > MAX_CACHE_TOKENS) {
        return TS_FAIL(TS_INVALID, "a cache holds at most %d tokens, not %d", MAX_CACHE_TOKENS, limits->cache_tokens);
    }
    size_t token_bytes = (size_t)layers * width * ts_dtype_size(limits->dtype);
    int pages = limits->cache_tokens > 0 ? ts_ceil_div(limits->cache_tokens, TS_PAGE_TOKENS)
                                         : automatic_pages(device, token_bytes);
    out->layers = layers;
    out->slots = pages * TS_PAGE_TOKENS;
    out->rows = ts_arena_view(arena, limits->dtype, (size_t)layers * out->slots, width);
    ts_status status = ts_device_sync(device);
    if (status != TS_OK) {
        return TS_FAIL(status, "a cache of %d tokens does not fit: %s", out->slots, ts_error_message());
    }
    return ts_page_pool_create(pages, &out->pool);
}

ts_view ts_cache_layer(const ts_cache *cache, int layer) {
    return ts_view_from_row(cache->rows, (size_t)layer * cache->slots);
}
