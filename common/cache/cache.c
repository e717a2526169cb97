#include "common/cache/cache.h"

#include "kernels/base/arithmetic.h"
#include "kernels/math/fp8_rows.h"
#include "kernels/profile/random.h"

#include <math.h>

static bool is_fp8(const ts_cache *cache) {
    return cache->rows.dtype == TS_F8_E4M3;
}

static int coded_width(const ts_cache *cache) {
    return cache->shape.width - cache->shape.sensitive;
}

ts_status ts_cache_create(ts_device *device, ts_arena *arena, const ts_model_limits *limits, ts_cache_shape shape,
                          ts_cache *out) {
    TS_TRY(ts_device_sync(device));
    if (limits->cache_tokens < 1 || limits->cache_tokens > TS_MAX_CACHE_TOKENS) {
        return TS_FAIL(TS_INVALID, "a cache holds 1 to %d tokens, not %d", TS_MAX_CACHE_TOKENS, limits->cache_tokens);
    }
    int pages = ts_ceil_div(limits->cache_tokens, TS_PAGE_TOKENS);
    *out = (ts_cache){.shape = shape, .slots = pages * TS_PAGE_TOKENS};
    size_t rows = (size_t)shape.layers * out->slots;
    if (limits->fp8_cache) {
        out->rows = ts_arena_view(arena, TS_F8_E4M3, rows, ts_fp8_row_bytes(shape.width, coded_width(out)));
        out->working = ts_arena_view(arena, limits->dtype, out->slots, shape.width);
    } else {
        out->rows = ts_arena_view(arena, limits->dtype, rows, shape.width);
    }
    int states = shape.is_recurrent ? ts_state_count(limits) : 0;
    if (states > 0) {
        out->states = ts_arena_alloc(arena, states * shape.state_floats * sizeof *out->states);
    }
    ts_status status = ts_device_sync(device);
    if (status != TS_OK) {
        return TS_FAIL(status, "a cache of %d tokens does not fit: %s", out->slots, ts_error_message());
    }
    return ts_page_pool_create(pages, states, &out->pool);
}

/* The codes are the bytes of random BF16 values. */
static void fill_fp8_layer(ts_device *device, const ts_cache *cache, int layer, uint64_t seed) {
    static const float TWO_SCALES = 0x1.fp113F; /* As BF16, each of its bytes is a scale of 2^-7. */
    ts_view pairs = {ts_cache_stored(cache, layer).data, TS_BF16, cache->rows.stride / 2};
    int values = ts_fp8_scales_offset(cache->shape.width, coded_width(cache)) / 2;
    ts_random_fill(device, pairs, cache->slots, values, 0, sqrtf(3), seed);
    ts_random_fill(device, ts_view_from_column(pairs, values), cache->slots, pairs.stride - values, TWO_SCALES, 0,
                   seed);
}

void ts_cache_fill_random(ts_device *device, const ts_cache *cache, uint64_t seed) {
    for (int layer = 0; layer < cache->shape.layers; layer++) {
        if (is_fp8(cache)) {
            fill_fp8_layer(device, cache, layer, seed + layer);
        } else {
            ts_random_fill(device, ts_cache_stored(cache, layer), cache->slots, cache->shape.width, 0, sqrtf(3),
                           seed + layer);
        }
    }
}

ts_view ts_cache_stored(const ts_cache *cache, int layer) {
    return ts_view_from_row(cache->rows, (size_t)layer * cache->slots);
}

ts_view ts_cache_layer(const ts_cache *cache, int layer) {
    return is_fp8(cache) ? cache->working : ts_cache_stored(cache, layer);
}

ts_fp8_layer ts_cache_fp8_layer(const ts_cache *cache, int layer) {
    return is_fp8(cache) ? (ts_fp8_layer){ts_cache_stored(cache, layer), cache->shape.width, coded_width(cache)}
                         : (ts_fp8_layer){0};
}

void ts_cache_settle(ts_device *device, const ts_cache *cache, int layer, const ts_batch *batch, int first_row) {
    if (is_fp8(cache)) {
        ts_op_sync_fp8(device, &(ts_sync_fp8_params){cache->working, ts_cache_fp8_layer(cache, layer), *batch,
                                                     first_row, .window = 1});
    }
}
