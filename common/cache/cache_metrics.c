#include "common/cache/cache_metrics.h"

ts_cache_metrics ts_cache_metrics_declare(void) {
    const char *tokens = "treespec:kv_cache_tokens";
    const char *help = "Tokens of this service's cache, by the state of their pages";
    return (ts_cache_metrics){
        .free = ts_gauge(tokens, "state=\"free\"", help),
        .owned = ts_gauge(tokens, "state=\"owned\"", help),
        .cached = ts_gauge(tokens, "state=\"cached\"", help),
        .capacity = ts_gauge("treespec:kv_cache_capacity_tokens", NULL, "Tokens that this service's cache holds"),
        .usage = ts_gauge("treespec:kv_cache_usage_perc", NULL, "The share of the cache that sequences own; 1 is all"),
        .queries = ts_counter("treespec:prefix_cache_queries_total", NULL, "Tokens looked up in the prefix cache"),
        .hits = ts_counter("treespec:prefix_cache_hits_total", NULL, "Tokens found in the prefix cache"),
    };
}

void ts_cache_metrics_update(const ts_cache_metrics *metrics, const ts_page_pool *pool) {
    double total = ts_page_pool_total_tokens(pool);
    ts_metric_set(metrics->free, ts_page_pool_free_tokens(pool) - ts_page_pool_cached_tokens(pool));
    ts_metric_set(metrics->owned, ts_page_pool_owned_tokens(pool));
    ts_metric_set(metrics->cached, ts_page_pool_cached_tokens(pool));
    ts_metric_set(metrics->capacity, total);
    ts_metric_set(metrics->usage, ts_page_pool_owned_tokens(pool) / total);
}
