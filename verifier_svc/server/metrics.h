/* What the verifier tells Prometheus. */
#ifndef TS_VERIFIER_SVC_SERVER_METRICS_H
#define TS_VERIFIER_SVC_SERVER_METRICS_H

#include "common/cache/cache_metrics.h"

typedef struct ts_verifier_metrics {
    ts_cache_metrics cache;
    ts_metric *streams, *sequences, *prompts;
    ts_metric *step_seconds, *step_rows, *step_sequences, *step_streams;
    ts_metric *prompt_tokens, *generation_tokens, *tree_nodes, *errors;
} ts_verifier_metrics;

ts_verifier_metrics ts_verifier_metrics_declare(void);

#endif
