#include "cli/bench/serve_workload.h"

#include "cli/json_output.h"
#include "cli/process.h"
#include "kernels/base/arithmetic.h"
#include "kernels/batch.h"
#include "kernels/math/noise.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct known_token {
    int32_t token;
    int budget; /* that first gave it */
} known_token;

struct ts_workload_answer {
    size_t prompt_tokens;
    ts_buffer tokens; /* of known_token */
};

const char *ts_budget_name(int budget, char out[TS_BUDGET_NAME_BYTES]) {
    if (budget == TS_BUDGET_AUTO) {
        return "auto";
    }
    snprintf(out, TS_BUDGET_NAME_BYTES, "%d", budget);
    return out;
}

static ts_status parse_texts(const char *path, const ts_buffer *file, json_t **out) {
    json_error_t error;
    *out = json_loadb(file->data, file->bytes, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    if (*out == NULL) {
        return TS_FAIL(TS_INVALID, "%s: line %d: %s", path, error.line, error.text);
    }
    if (json_array_size(*out) == 0) {
        return TS_FAIL(TS_INVALID, "%s: is not a JSON list of one or more strings", path);
    }
    for (size_t i = 0; i < json_array_size(*out); i++) {
        if (json_string_length(json_array_get(*out, i)) == 0) {
            return TS_FAIL(TS_INVALID, "%s: prompt %zu is empty or not a string", path, i);
        }
    }
    return TS_OK;
}

ts_status ts_workload_open(ts_workload *workload) {
    workload->answers = calloc(workload->count, sizeof *workload->answers);
    workload->ids = calloc(workload->prompt_tokens, sizeof *workload->ids);
    if (workload->answers == NULL || workload->ids == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory for %d requests", workload->count);
    }
    if (workload->prompts_path == NULL) {
        return TS_OK;
    }
    ts_buffer file = {0};
    ts_status status = ts_process_read_text(workload->prompts_path, &file);
    if (status == TS_OK) {
        status = parse_texts(workload->prompts_path, &file, &workload->texts);
    }
    ts_buffer_free(&file);
    return status;
}

void ts_workload_close(ts_workload *workload) {
    for (int i = 0; workload->answers != NULL && i < workload->count; i++) {
        ts_buffer_free(&workload->answers[i].tokens);
    }
    free(workload->answers);
    free(workload->ids);
    json_decref(workload->texts);
}

int ts_workload_cacheable_prompts(const ts_workload *workload) {
    if (workload->texts != NULL) {
        return ts_min((int)json_array_size(workload->texts), workload->count);
    }
    return workload->prompt_tokens >= TS_PAGE_TOKENS ? workload->count : 0;
}

ts_generate_request ts_workload_request(ts_workload *workload, int index, int budget, int max_tokens) {
    ts_generate_request request = {.has_text = workload->texts != NULL,
                                   .max_tokens = (uint32_t)max_tokens,
                                   .sampling = {.seed = (uint64_t)index, .temperature = workload->temperature},
                                   .has_budget = budget != TS_BUDGET_AUTO,
                                   .budget = (uint32_t)ts_max(budget, 0),
                                   .ignore_end_tokens = true};
    if (request.has_text) {
        const json_t *text = json_array_get(workload->texts, index % json_array_size(workload->texts));
        request.text = (ts_rpc_text){json_string_value(text), json_string_length(text)};
        return request;
    }
    for (int i = 0; i < workload->prompt_tokens; i++) {
        workload->ids[i] = (int32_t)(ts_mix64(ts_mix64(index) + i) % workload->vocabulary);
    }
    request.token_ids = workload->ids;
    request.token_count = workload->prompt_tokens;
    return request;
}

ts_status ts_workload_check(ts_workload *workload, int index, int budget, size_t offset,
                            const ts_generate_response *response) {
    ts_workload_answer *answer = &workload->answers[index];
    if (response->prompt_count > 0) {
        answer->prompt_tokens = response->prompt_count;
    }
    for (size_t i = 0; i < response->token_count; i++) {
        known_token given = {response->token_ids[i], budget};
        if (offset + i == answer->tokens.bytes / sizeof given) {
            TS_TRY(ts_buffer_append(&answer->tokens, &given, sizeof given));
        }
        const known_token *known = (const known_token *)answer->tokens.data + offset + i;
        if (known->token != given.token) {
            char name[TS_BUDGET_NAME_BYTES];
            return TS_FAIL(TS_MISMATCH, "token %zu is %d, but was %d under budget %s", offset + i, given.token,
                           known->token, ts_budget_name(known->budget, name));
        }
    }
    return TS_OK;
}

static json_t *answer_json(const ts_workload_answer *answer, int seed) {
    const known_token *known = answer->tokens.data;
    json_t *tokens = json_array();
    for (size_t i = 0; i < answer->tokens.bytes / sizeof *known; i++) {
        tokens = ts_json_appended(tokens, json_integer(known[i].token));
    }
    return json_pack("{si sI so}", "seed", seed, "prompt_tokens", (json_int_t)answer->prompt_tokens, "token_ids",
                     tokens);
}

ts_status ts_workload_save(const ts_workload *workload, const char *path) {
    json_t *requests = json_array();
    for (int i = 0; i < workload->count; i++) {
        requests = ts_json_appended(requests, answer_json(&workload->answers[i], i));
    }
    json_t *whole = json_pack("{so}", "requests", requests);
    if (whole == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory for the tokens");
    }
    ts_status status =
        json_dump_file(whole, path, JSON_COMPACT) == 0 ? TS_OK : TS_FAIL(TS_INVALID, "%s: %s", path, strerror(errno));
    json_decref(whole);
    return status;
}
