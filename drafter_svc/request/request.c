#include "drafter_svc/request/request.h"

#include "common/base/log.h"
#include "common/rpc/codes.h"
#include "common/rpc/messages/request_check.h"
#include "drafter_svc/metrics.h"
#include "kernels/base/clock.h"

#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_BACKLOG_BYTES = 64 << 10
};

ts_request *ts_request_create(const ts_client_kind *kind, void *client, bool is_logged) {
    ts_request *request = malloc(sizeof *request);
    if (request == NULL) {
        kind->finish(client, TS_FAIL(TS_EXHAUSTED, "out of memory for a request"));
        return NULL;
    }
    *request =
        (ts_request){.client = client, .client_kind = kind, .is_logged = is_logged, .arrival_time = ts_clock_seconds()};
    return request;
}

/* Counts and times, and none of its text. The cause of a failure is the thread's error message. */
static void log_end(const ts_request *request, ts_status status) {
    if (!request->is_logged || request->phase == TS_REQUEST_ARRIVING) {
        return;
    }
    ts_generate_finish finish =
        request->output != NULL ? ts_request_output_finish(request->output) : (ts_generate_finish){0};
    const char *reason = finish.stopped ? "stop" : "length";
    const ts_log_field fields[] = {
        {"api", request->api != NULL ? request->api : "", 0},
        {"id", request->id, 0},
        {"status", ts_status_name(status), 0},
        {status == TS_OK ? "finish" : "cause", status == TS_OK ? reason : ts_error_message(), 0},
        {"prompt_tokens", NULL, request->prompt_length},
        {"cached_tokens", NULL, request->cached_tokens},
        {"completion_tokens", NULL, finish.completion_tokens},
        {"rounds", NULL, (double)finish.rounds},
        {"first_token_seconds", finish.completion_tokens > 0 ? NULL : "", finish.prefill_seconds},
        {"seconds", NULL, ts_clock_seconds() - request->arrival_time},
        {"verifier", request->verifier, 0},
        {"preemptions", NULL, request->preemptions},
        {"failovers", NULL, request->failovers},
    };
    ts_log_event("request", fields, sizeof fields / sizeof *fields);
}

void ts_request_destroy(ts_request *request) {
    if (request->client != NULL) {
        log_end(request, TS_UNAVAILABLE);
        request->client_kind->abort(request->client, TS_UNAVAILABLE);
    }
    ts_request_output_destroy(request->output);
    ts_guide_destroy(request->guide);
    ts_grammar_release(request->grammar);
    ts_buffer_free(&request->tokens);
    free((void *)request->sampling.biases);
    free(request->loss);
    free(request->faults.cause);
    ts_buffer_free(&request->given);
    free(request);
}

ts_status ts_request_check_settings(const ts_text_model *model, const ts_generate_request *input) {
    TS_TRY(ts_sampling_check(&input->sampling, model->vocabulary));
    if (input->has_budget && input->budget > TS_MAX_BUDGET) {
        return TS_FAIL(TS_INVALID, "budget is %u; the limit is %d", input->budget, TS_MAX_BUDGET);
    }
    if (!input->prompt_only && input->max_tokens > 0 && input->min_tokens > input->max_tokens) {
        return TS_FAIL(TS_INVALID, "min_tokens is %u, but max_tokens is only %u", input->min_tokens, input->max_tokens);
    }
    return TS_OK;
}

const ts_generate_request *ts_request_receive(ts_request *request) {
    const ts_generate_request *input;
    ts_status status = request->client_kind->receive(request->client, &input);
    if (status != TS_OK) {
        ts_request_fail(request, status);
        return NULL;
    }
    return input;
}

static ts_status copy_sampling(ts_request *request, const ts_generate_request *input) {
    ts_buffer biases = {0};
    TS_TRY(
        ts_buffer_append(&biases, input->sampling.biases, input->sampling.bias_count * sizeof *input->sampling.biases));
    request->sampling = input->sampling;
    request->sampling.biases = biases.data;
    return TS_OK;
}

/* Finding another text with the same 63 bits would take as many requests as guessing the salt. */
static uint64_t hash_salt(ts_rpc_text salt) {
    unsigned char digest[SHA256_DIGEST_LENGTH] = {0};
    if (salt.bytes > 0) {
        SHA256((const unsigned char *)salt.data, salt.bytes, digest);
    }
    uint64_t hash;
    memcpy(&hash, digest, sizeof hash);
    return hash;
}

/* No output can use more of a prediction than the context holds. */
static ts_status copy_guidance(ts_request *request, const ts_text_model *model, const ts_generate_request *input) {
    size_t most = (size_t)model->max_context;
    size_t predicted = input->prediction_count < most ? input->prediction_count : most;
    TS_TRY(ts_tokens_check("the prediction", input->prediction_ids, predicted, model->vocabulary));
    if (input->prompt_only) {
        return TS_OK;
    }
    request->grammar = ts_grammar_retain(input->grammar);
    request->min_tokens = input->min_tokens;
    ts_guide_setup setup = {&request->tokens, request->prompt_length, request->max_length,
                            request->grammar, input->prediction_ids,  predicted};
    return request->budget != 0 ? ts_guide_create(&setup, &request->guide) : TS_OK;
}

static ts_status copy_input(ts_request *request, const ts_text_model *model, const ts_generate_request *input,
                            uint32_t max_tokens) {
    request->api = input->api;
    ts_rpc_text_repair(input->request_id, request->id, sizeof request->id);
    request->cache_salt = hash_salt(input->cache_salt);
    TS_TRY(ts_request_check_settings(model, input));
    TS_TRY(copy_sampling(request, input));
    TS_TRY(ts_buffer_append(&request->tokens, input->token_ids, input->token_count * sizeof *input->token_ids));
    request->prompt_length = (int)input->token_count;
    int64_t max_length = (int64_t)request->prompt_length + max_tokens;
    request->max_length = max_length < model->max_context ? (int)max_length : model->max_context;
    TS_TRY(copy_guidance(request, model, input));
    return ts_request_output_create(model, input, request->max_length - request->prompt_length, request->arrival_time,
                                    &request->output);
}

void ts_request_start(ts_request *request, const ts_text_model *model, const ts_generate_request *input,
                      uint32_t max_tokens, int budget) {
    request->phase = TS_REQUEST_QUEUED;
    /* A prompt's pass always chooses a token, which is then dropped. */
    request->budget = input->prompt_only ? 0 : budget;
    ts_status status = copy_input(request, model, input, input->prompt_only ? 1 : max_tokens);
    if (status != TS_OK) {
        ts_request_fail(request, status);
    } else if (request->client_kind->release_input != NULL) {
        request->client_kind->release_input(request->client);
    }
}

static ts_status commit_path(ts_request *request, const ts_path *path, ts_device_seconds waited) {
    bool is_first = ts_request_output_count(request->output) == 0;
    TS_TRY(ts_request_output_push(request->output, path, waited));
    if (is_first) {
        const ts_drafter_metrics *metrics = ts_metrics();
        ts_metric_observe(metrics->queue_seconds, request->placed_time - request->arrival_time, 1);
        ts_metric_add(metrics->prompt_tokens, request->prompt_length);
        ts_metric_add(metrics->cached_tokens, request->cached_tokens);
        ts_metric_add(metrics->cache.queries, request->prompt_length);
        ts_metric_add(metrics->cache.hits, request->cached_tokens);
    }
    request->fruitless_moves = 0;
    return TS_OK;
}

/* Commits the part of a path that the client does not have yet. The path's tokens follow the first `start`. */
static ts_status commit_news(ts_request *request, ts_path path, size_t start, ts_device_seconds waited) {
    const int32_t *given = request->given.data;
    for (; path.length > 0 && start < request->given.bytes / sizeof *given; start++, path.length--) {
        if (*path.tokens++ != given[start]) {
            return TS_FAIL(TS_INTERNAL, "the request's verifier failed it, and the one at %s gives other tokens",
                           request->verifier);
        }
        path.logprobs++;
        path.alternatives = path.alternatives != NULL ? path.alternatives + request->sampling.top_logprobs : NULL;
    }
    return path.length > 0 ? commit_path(request, &path, waited) : TS_OK;
}

void ts_request_start_over(ts_request *request) {
    size_t known = request->given.bytes;
    size_t added = request->tokens.bytes > known ? request->tokens.bytes - known : 0;
    if (added > 0 && ts_buffer_append(&request->given, (const char *)request->tokens.data + known, added) != TS_OK) {
        ts_request_fail(request, TS_EXHAUSTED);
    }
    request->tokens.bytes = request->prompt_length * sizeof(int32_t);
}

void ts_request_accept(ts_request *request, const ts_path *path, ts_device_seconds waited) {
    size_t start = request->tokens.bytes / sizeof(int32_t);
    ts_status status = ts_buffer_append(&request->tokens, path->tokens, path->length * sizeof *path->tokens);
    if (status != TS_OK) {
        /* No cache may be filed under tokens that the request does not have. */
        request->placement.length = 0;
    } else if (request->client != NULL) {
        status = commit_news(request, *path, start, waited);
    }
    if (status != TS_OK) {
        ts_request_fail(request, status);
    }
}

static void send_output(ts_request *request) {
    ts_generate_response response;
    if (request->output != NULL && ts_request_output_drain(request->output, &response)) {
        response.prompt_ids = request->tokens.data;
        response.finish.cached_tokens = request->cached_tokens;
        response.finish.draft_nodes = request->draft_nodes;
        response.finish.preemptions = request->preemptions;
        response.finish.failovers = request->failovers;
        request->client_kind->send(request->client, &response);
    }
}

static void end_call(ts_request *request, ts_status status) {
    log_end(request, status);
    request->client_kind->finish(request->client, status);
    request->client = NULL;
}

void ts_request_write(ts_request *request) {
    if (request->client == NULL) {
        return;
    }
    send_output(request);
    if (!ts_request_wants_tokens(request)) {
        ts_request_output_count_success(request->output);
        end_call(request, TS_OK);
    } else if (request->client_kind->has_gone(request->client)) {
        ts_metric_add(ts_metrics()->cancelled, 1);
        end_call(request, TS_FAIL(TS_CANCELLED, "the client has gone"));
    }
}

void ts_request_fail(ts_request *request, ts_status status) {
    if (request->client != NULL) {
        bool is_fault = status == TS_UNAVAILABLE || status == TS_INTERNAL;
        ts_metric_add(is_fault ? ts_metrics()->failed : ts_metrics()->refused, 1);
        end_call(request, status);
    }
}

bool ts_request_wants_tokens(const ts_request *request) {
    return request->client != NULL && (request->output == NULL || !ts_request_output_is_complete(request->output));
}

bool ts_request_is_backed_up(const ts_request *request) {
    return request->client_kind->backlog(request->client) >= MAX_BACKLOG_BYTES;
}

bool ts_request_has_begun(const ts_request *request) {
    return request->tokens.bytes > request->prompt_length * sizeof(int32_t);
}

bool ts_request_has_faulted_on(const ts_request *request, uint64_t instance_id) {
    for (int i = 0; i < request->faults.count; i++) {
        if (request->faults.verifiers[i] == instance_id) {
            return true;
        }
    }
    return false;
}

int ts_request_context(const ts_request *request) {
    return (int)(request->tokens.bytes / sizeof(int32_t)) - ts_request_has_begun(request);
}

const int32_t *ts_request_root(const ts_request *request) {
    return (const int32_t *)request->tokens.data + ts_request_context(request);
}
