#include "common/cache/cache_metrics.h"

static const struct {
    const char *tokens, *capacity, *usage, *queries, *hits;
} NAMES[] = {
    [TS_TARGET_CACHE] = {"treespec:kv_cache_tokens", "treespec:kv_cache_capacity_tokens",
                         "treespec:kv_cache_usage_perc", "treespec:prefix_cache_queries_total",
                         "treespec:prefix_cache_hits_total"},
    [TS_DRAFT_CACHE] = {"treespec:draft_cache_tokens", "treespec:draft_cache_capacity_tokens",
                        "treespec:draft_cache_usage_perc", "treespec:draft_cache_queries_total",
                        "treespec:draft_cache_hits_total"},
};

ts_cache_metrics ts_cache_metrics_declare(ts_cache_owner owner) {
    const char *help = "Tokens of the cache, by the state of their pages";
    return (ts_cache_metrics){
        .free = ts_gauge(NAMES[owner].tokens, "state=\"free\"", help),
        .owned = ts_gauge(NAMES[owner].tokens, "state=\"owned\"", help),
        .cached = ts_gauge(NAMES[owner].tokens, "state=\"cached\"", help),
        .capacity = ts_gauge(NAMES[owner].capacity, NULL, "Tokens that the cache holds"),
        .usage = ts_gauge(NAMES[owner].usage, NULL, "The share of the cache that sequences own; 1 is all"),
        .queries = ts_counter(NAMES[owner].queries, NULL, "Tokens looked up in the prefix cache"),
        .hits = ts_counter(NAMES[owner].hits, NULL, "Tokens found in the prefix cache"),
    };
}

ts_cache_tokens ts_cache_tokens_of(const ts_page_pool *pool) {
    return (ts_cache_tokens){ts_page_pool_total_tokens(pool), ts_page_pool_free_tokens(pool),
                             ts_page_pool_cached_tokens(pool)};
}

void ts_cache_metrics_update(const ts_cache_metrics *metrics, ts_cache_tokens tokens) {
    double owned = tokens.total - tokens.free;
    ts_metric_set(metrics->free, tokens.free - tokens.cached);
    ts_metric_set(metrics->owned, owned);
    ts_metric_set(metrics->cached, tokens.cached);
    ts_metric_set(metrics->capacity, tokens.total);
    ts_metric_set(metrics->usage, tokens.total > 0 ? owned / tokens.total : 0);
}
