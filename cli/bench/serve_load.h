/* One run of `treespec bench serve`: streams that each send their next request when their last one ends. */
#ifndef TS_CLI_BENCH_SERVE_LOAD_H
#define TS_CLI_BENCH_SERVE_LOAD_H

#include "cli/bench/serve_workload.h"
#include "cli/local_engine.h"
#include "common/rpc/client.h"

typedef struct ts_load_client {
    const char *address;  /* for messages */
    ts_local_engine *own; /* the services, if this process started them; or NULL */
    ts_loop *loop;
    ts_connection *connection;
    ts_workload *workload;
} ts_load_client;

typedef struct ts_load {
    int concurrency, budget, max_tokens;
    /* Above 0, this many requests are sent, and timed from the first one's start to the last one's end. At 0 the load
     * is held: it is timed for `seconds`, from `warm_up_seconds` after every stream has had a token. */
    int requests;
    double warm_up_seconds, seconds;
} ts_load;

typedef struct ts_latency {
    double median, p99; /* seconds */
} ts_latency;

/* A figure that the run had no sample for is NaN. */
typedef struct ts_load_figures {
    double seconds;
    int requests; /* that ended in that time; the three ratios below are theirs */
    double tokens_per_second, requests_per_second;
    ts_latency first_token, per_token;
    double accepted_length, nodes_per_round, cached_share;
    double messages_a_stream; /* with tokens, in the timed span */
    double client_busy;       /* the share of the time that this thread was running */
} ts_load_figures;

/* Fails, naming the request, if one fails, ends early, or gives other tokens than before. After success the server has
 * none of the run's work left. */
ts_status ts_load_run(const ts_load_client *client, const ts_load *load, ts_load_figures *out);

#endif
