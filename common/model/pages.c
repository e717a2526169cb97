#include "common/model/pages.h"

#include "kernels/arithmetic.h"

#include <stdlib.h>

struct ts_page_pool {
    int total, free_count;
    int32_t free_pages[]; /* a stack, so that the pages most lately used, which are mapped and cached, go out first */
};

ts_status ts_page_pool_create(int pages, ts_page_pool **out) {
    ts_page_pool *pool = malloc(sizeof *pool + (size_t)pages * sizeof(int32_t));
    if (pool == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    pool->total = pages;
    pool->free_count = pages;
    for (int i = 0; i < pages; i++) {
        pool->free_pages[i] = pages - 1 - i;
    }
    *out = pool;
    return TS_OK;
}

void ts_page_pool_destroy(ts_page_pool *pool) {
    free(pool);
}

int ts_page_pool_total_tokens(const ts_page_pool *pool) {
    return pool->total * TS_PAGE_TOKENS;
}

int ts_page_pool_free_tokens(const ts_page_pool *pool) {
    return pool->free_count * TS_PAGE_TOKENS;
}

ts_status ts_page_pool_reserve(ts_page_pool *pool, ts_kv_sequence *sequence, int tokens) {
    int held = sequence->page_count * TS_PAGE_TOKENS;
    if (tokens <= held) {
        return TS_OK;
    }
    if (tokens - held > ts_page_pool_free_tokens(pool)) {
        return TS_FAIL(TS_EXHAUSTED, "the cache has room for %d more of its %d tokens, and %d are needed",
                       ts_page_pool_free_tokens(pool), ts_page_pool_total_tokens(pool), tokens - held);
    }
    int wanted = ts_ceil_div(tokens, TS_PAGE_TOKENS);
    int32_t *pages = realloc(sequence->pages, (size_t)wanted * sizeof *pages);
    if (pages == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    sequence->pages = pages;
    while (sequence->page_count < wanted) {
        pages[sequence->page_count++] = pool->free_pages[--pool->free_count];
    }
    return TS_OK;
}

void ts_page_pool_release(ts_page_pool *pool, ts_kv_sequence *sequence) {
    while (sequence->page_count > 0) {
        pool->free_pages[pool->free_count++] = sequence->pages[--sequence->page_count];
    }
    free(sequence->pages);
    *sequence = (ts_kv_sequence){0};
}
