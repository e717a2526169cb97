/* The metrics of a paged cache, which both services have. */
#ifndef TS_COMMON_CACHE_CACHE_METRICS_H
#define TS_COMMON_CACHE_CACHE_METRICS_H

#include "common/cache/pages.h"
#include "common/metrics/metrics.h"

typedef struct ts_cache_metrics {
    ts_metric *free, *owned, *cached, *capacity, *usage;
    ts_metric *queries, *hits; /* in tokens, for the owner to count */
} ts_cache_metrics;

typedef enum ts_cache_owner {
    TS_TARGET_CACHE, /* A drafter reports its verifiers' together, as that is what its clients get. */
    TS_DRAFT_CACHE,
} ts_cache_owner;

typedef struct ts_cache_tokens {
    double total, free, cached; /* `free` includes `cached`. */
} ts_cache_tokens;

ts_cache_metrics ts_cache_metrics_declare(ts_cache_owner owner);
ts_cache_tokens ts_cache_tokens_of(const ts_page_pool *pool);
void ts_cache_metrics_update(const ts_cache_metrics *metrics, ts_cache_tokens tokens);

#endif
