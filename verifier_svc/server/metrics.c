#include "verifier_svc/server/metrics.h"

ts_verifier_metrics ts_verifier_metrics_declare(void) {
    return (ts_verifier_metrics){
        .cache = ts_cache_metrics_declare(TS_TARGET_CACHE),
        .streams = ts_gauge("treespec:num_streams", NULL, "Open Verify streams"),
        .sequences = ts_gauge("treespec:num_requests_running", NULL, "Open sequences"),
        .prompts = ts_gauge("treespec:num_requests_prefilling", NULL, "Open sequences whose prompt has not ended"),
        .step_seconds = ts_histogram("treespec:step_seconds", 1e-4, 100, "The time of a step"),
        .step_rows = ts_histogram("treespec:iteration_tokens_total", 1, 1000, "Nodes and prompt tokens in a step"),
        .step_sequences = ts_histogram("treespec:step_sequences", 1, 1000, "Sequences in a step"),
        .step_streams = ts_histogram("treespec:step_streams", 1, 100, "Streams that had trees in a step"),
        .prompt_tokens = ts_counter("treespec:prompt_tokens_total", NULL, "Prompt tokens computed"),
        .generation_tokens = ts_counter("treespec:generation_tokens_total", NULL, "Tokens that trees yielded"),
        .tree_nodes = ts_histogram("treespec:tree_nodes", 1, 1000, "Nodes in a tree, root included"),
        .errors = ts_counter("treespec:sequence_errors_total", NULL, "Prompts and trees that were refused or failed"),
    };
}
