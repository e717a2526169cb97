/* Which pages of a cache belong to which sequence. Host bookkeeping only, for one thread. */
#ifndef TS_COMMON_MODEL_PAGES_H
#define TS_COMMON_MODEL_PAGES_H

#include "kernels/batch.h"
#include "kernels/status.h"

typedef struct ts_page_pool ts_page_pool;

/* One sequence's part of a cache. All zeros is an empty one. */
typedef struct ts_kv_sequence {
    int32_t *pages; /* in order of position; freed by ts_page_pool_release */
    int page_count;
    int length; /* committed tokens */
} ts_kv_sequence;

ts_status ts_page_pool_create(int pages, ts_page_pool **out);
void ts_page_pool_destroy(ts_page_pool *pool); /* NULL is allowed */
int ts_page_pool_total_tokens(const ts_page_pool *pool);
int ts_page_pool_free_tokens(const ts_page_pool *pool);

/* Gives the sequence room for `tokens` in all. Fails with TS_EXHAUSTED and changes nothing if the pool is short. */
ts_status ts_page_pool_reserve(ts_page_pool *pool, ts_kv_sequence *sequence, int tokens);

/* Takes back all of the sequence's pages and leaves it empty. */
void ts_page_pool_release(ts_page_pool *pool, ts_kv_sequence *sequence);

#endif
