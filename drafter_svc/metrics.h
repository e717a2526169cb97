/* What the drafter tells Prometheus. A name that vLLM also has, after its own prefix, means the same here. */
#ifndef TS_DRAFTER_SVC_METRICS_H
#define TS_DRAFTER_SVC_METRICS_H

#include "common/cache/cache_metrics.h"

enum {
    TS_COUNTED_DEPTHS = 16
};

/* Why a request, or one round of it, went without a tree. */
typedef enum ts_fallback {
    TS_FALLBACK_CONTEXT,     /* it outgrew the drafter's context */
    TS_FALLBACK_DRAFT_CACHE, /* others held the drafter's cache */
    TS_FALLBACK_ERROR,       /* the draft model failed */
    TS_FALLBACK_NO_GAIN,     /* a round in which drafting was not expected to pay */
    TS_FALLBACK_KINDS,
} ts_fallback;

typedef struct ts_drafter_metrics {
    ts_cache_metrics cache, draft_cache;
    ts_metric *running, *waiting, *verifiers, *set_aside;
    ts_metric *stopped, *at_length, *cancelled, *failed, *refused;
    ts_metric *preemptions, *failovers, *retries, *wakings, *overlapped_rounds, *fallbacks[TS_FALLBACK_KINDS];
    ts_metric *prompt_tokens, *cached_tokens, *generation_tokens;
    ts_metric *queue_seconds, *first_token_seconds, *between_seconds, *per_token_seconds, *request_seconds;
    ts_metric *drafts, *draft_tokens, *accepted_tokens, *accepted_at[TS_COUNTED_DEPTHS];
    ts_metric *tree_nodes, *draft_seconds, *round_trip_seconds;
} ts_drafter_metrics;

/* They are declared by the first call. For the main thread. */
const ts_drafter_metrics *ts_metrics(void);

/* A tree of `nodes` besides its root, of which `accepted` were. */
void ts_metrics_count_tree(int nodes, int accepted);

#endif
