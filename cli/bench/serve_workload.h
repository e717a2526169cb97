/* The requests of `treespec bench serve`, and the tokens that each has been answered with so far. */
#ifndef TS_CLI_BENCH_SERVE_WORKLOAD_H
#define TS_CLI_BENCH_SERVE_WORKLOAD_H

#include "common/base/buffer.h"
#include "common/rpc/messages/generate_messages.h"

#include <jansson.h>

enum {
    TS_BUDGET_AUTO = -1,
    TS_BUDGET_NAME_BYTES = 12,
};

const char *ts_budget_name(int budget, char out[TS_BUDGET_NAME_BYTES]);

typedef struct ts_workload_answer ts_workload_answer;

typedef struct ts_workload {
    /* The caller sets these, and zeroes the rest. */
    const char *prompts_path; /* NULL for random token ids */
    int prompt_tokens, vocabulary;
    float temperature;
    int count; /* of different requests */

    json_t *texts;               /* a list of strings, or NULL */
    int32_t *ids;                /* [prompt_tokens], of the latest request */
    ts_workload_answer *answers; /* [count] */
} ts_workload;

/* Reads the prompts. Call ts_workload_close whatever the outcome. */
ts_status ts_workload_open(ts_workload *workload);
void ts_workload_close(ts_workload *workload);

/* How many of the first requests it takes to send every prompt that a prefix cache could keep. */
int ts_workload_cacheable_prompts(const ts_workload *workload);

/* Request `index`, whose seed is `index`. It is valid until the next call. */
ts_generate_request ts_workload_request(ts_workload *workload, int index, int budget, int max_tokens);

/* Takes a message that follows `offset` tokens of the request's answer. Fails with TS_MISMATCH if an earlier answer
 * had other tokens there. */
ts_status ts_workload_check(ts_workload *workload, int index, int budget, size_t offset,
                            const ts_generate_response *response);

/* Writes every request's longest answer as JSON. */
ts_status ts_workload_save(const ts_workload *workload, const char *path);

#endif
