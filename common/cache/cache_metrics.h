/* The metrics of a paged cache, which both services have. */
#ifndef TS_COMMON_CACHE_CACHE_METRICS_H
#define TS_COMMON_CACHE_CACHE_METRICS_H

#include "common/cache/pages.h"
#include "common/metrics/metrics.h"

typedef struct ts_cache_metrics {
    ts_metric *free, *owned, *cached, *capacity, *usage;
    ts_metric *queries, *hits; /* in tokens, for the owner to count */
} ts_cache_metrics;

ts_cache_metrics ts_cache_metrics_declare(void);
void ts_cache_metrics_update(const ts_cache_metrics *metrics, const ts_page_pool *pool);

#endif
