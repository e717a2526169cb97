#include "drafter_svc/metrics.h"

#include <stdbool.h>
#include <stdio.h>

static void declare_requests(ts_drafter_metrics *to) {
    to->running = ts_gauge("treespec:num_requests_running", NULL, "Requests that are on a verifier");
    to->waiting = ts_gauge("treespec:num_requests_waiting", NULL, "Requests that wait for room or for a verifier");
    to->verifiers = ts_gauge("treespec:num_verifiers", NULL, "Verifiers that take requests");
    to->set_aside =
        ts_gauge("treespec:num_verifiers_set_aside", NULL, "Those that are avoided, as they failed a request");
    const char *name = "treespec:request_success_total";
    const char *help = "Requests that got their whole result";
    to->stopped = ts_counter(name, "finished_reason=\"stop\"", help);
    to->at_length = ts_counter(name, "finished_reason=\"length\"", help);
    name = "treespec:request_failure_total";
    help = "Requests that did not";
    to->cancelled = ts_counter(name, "reason=\"cancelled\"", help);
    to->refused = ts_counter(name, "reason=\"refused\"", help);
    to->failed = ts_counter(name, "reason=\"error\"", help);
    to->preemptions = ts_counter("treespec:num_preemptions_total", NULL, "Times that a request gave up its cache");
    to->failovers = ts_counter("treespec:num_failovers_total", NULL, "Times that a request lost its verifier");
    to->retries = ts_counter("treespec:num_retries_total", NULL,
                             "Times that a verifier served a request that another had failed");
    to->prompt_tokens = ts_counter("treespec:prompt_tokens_total", NULL, "Prompt tokens");
    to->cached_tokens = ts_counter("treespec:prompt_tokens_cached_total", NULL, "Those that a verifier had cached");
    to->generation_tokens = ts_counter("treespec:generation_tokens_total", NULL, "Generated tokens");
}

static void declare_latencies(ts_drafter_metrics *to) {
    to->queue_seconds = ts_histogram("treespec:request_queue_time_seconds", 1e-3, 1000, "From arrival to a verifier");
    to->first_token_seconds =
        ts_histogram("treespec:time_to_first_token_seconds", 1e-3, 1000, "From arrival to the first token");
    to->between_seconds =
        ts_histogram("treespec:inter_token_latency_seconds", 1e-4, 100, "From one output of a request to its next");
    to->per_token_seconds = ts_histogram("treespec:request_time_per_output_token_seconds", 1e-4, 100,
                                         "A request's mean time for each token after the first");
    to->request_seconds =
        ts_histogram("treespec:e2e_request_latency_seconds", 1e-2, 1000, "From arrival to the last token");
    to->draft_seconds = ts_histogram("treespec:draft_seconds", 1e-4, 10, "The drafting of a batch");
    to->round_trip_seconds = ts_histogram("treespec:verify_seconds", 1e-4, 100, "From a batch of trees to its answer");
}

static void declare_speculation(ts_drafter_metrics *to) {
    static const char *const FALLBACKS[TS_FALLBACK_KINDS] = {"context", "draft_cache", "error", "no_gain"};
    to->drafts = ts_counter("treespec:spec_decode_num_drafts_total", NULL, "Trees with more than a root");
    to->draft_tokens = ts_counter("treespec:spec_decode_num_draft_tokens_total", NULL, "Their nodes besides the root");
    to->accepted_tokens =
        ts_counter("treespec:spec_decode_num_accepted_tokens_total", NULL, "Those that were accepted");
    to->tree_nodes = ts_histogram("treespec:tree_nodes", 1, 1000, "Nodes in a tree, root included");
    to->overlapped_rounds = ts_counter("treespec:overlapped_rounds_total", NULL,
                                       "Batches drafted while another was with the same verifier");
    to->wakings = ts_counter("treespec:spec_decode_wakings_total", NULL,
                             "Times that a request was resumed to get its features again");
    char labels[32];
    for (int depth = 0; depth < TS_COUNTED_DEPTHS; depth++) {
        snprintf(labels, sizeof labels, "position=\"%d\"", depth);
        to->accepted_at[depth] = ts_counter("treespec:spec_decode_num_accepted_tokens_per_pos_total", labels,
                                            "Accepted nodes by depth; 0 is the root's child");
    }
    for (int kind = 0; kind < TS_FALLBACK_KINDS; kind++) {
        snprintf(labels, sizeof labels, "reason=\"%s\"", FALLBACKS[kind]);
        to->fallbacks[kind] = ts_counter("treespec:spec_decode_fallbacks_total", labels,
                                         "Requests that went on plainly; for no_gain, single rounds of them");
    }
}

const ts_drafter_metrics *ts_metrics(void) {
    static ts_drafter_metrics all;
    static bool declared;
    if (!declared) {
        declared = true;
        all.cache = ts_cache_metrics_declare(TS_TARGET_CACHE);
        all.draft_cache = ts_cache_metrics_declare(TS_DRAFT_CACHE);
        declare_requests(&all);
        declare_latencies(&all);
        declare_speculation(&all);
    }
    return &all;
}

void ts_metrics_count_tree(int nodes, int accepted) {
    const ts_drafter_metrics *all = ts_metrics();
    ts_metric_observe(all->tree_nodes, nodes + 1, 1);
    ts_metric_add(all->drafts, nodes > 0);
    ts_metric_add(all->draft_tokens, nodes);
    ts_metric_add(all->accepted_tokens, accepted);
    for (int depth = 0; depth < accepted && depth < TS_COUNTED_DEPTHS; depth++) {
        ts_metric_add(all->accepted_at[depth], 1);
    }
}
