#include "drafter_svc/request/request.h"

#include "common/rpc/messages/generate_codec.h"
#include "common/rpc/messages/request_check.h"
#include "drafter_svc/metrics.h"
#include "drafter_svc/request/chat_prompt.h"
#include "kernels/base/clock.h"

#include <stdlib.h>

enum {
    DEFAULT_MAX_TOKENS = 128,
    MAX_BACKLOG_BYTES = 64 << 10,
    ARRIVAL_SECONDS = 60, /* a call that sends nothing must not keep its place in the queue */
};

ts_request *ts_request_create(ts_stream *client) {
    return ts_request_create_for(&TS_GRPC_CLIENT, client);
}

ts_request *ts_request_create_for(const ts_client_kind *kind, void *client) {
    ts_request *request = malloc(sizeof *request);
    if (request == NULL) {
        kind->finish(client, TS_FAIL(TS_EXHAUSTED, "out of memory for a request"));
        return NULL;
    }
    *request = (ts_request){.client = client, .client_kind = kind, .arrival_time = ts_clock_seconds()};
    return request;
}

void ts_request_destroy(ts_request *request) {
    if (request->client != NULL) {
        request->client_kind->abort(request->client, TS_UNAVAILABLE);
    }
    ts_commit_destroy(request->commit);
    ts_buffer_free(&request->accept_lengths);
    ts_buffer_free(&request->top_tokens);
    ts_buffer_free(&request->top_logprobs);
    ts_buffer_free(&request->tokens);
    free((void *)request->sampling.biases);
    free(request->loss);
    free(request);
}

static ts_status read_prompt(ts_request *request, const ts_generate_request *asked, const ts_models *models) {
    size_t count = asked->token_count;
    if (asked->chat != NULL) {
        TS_TRY(ts_chat_prompt_read(models, asked->chat, &request->tokens));
        count = request->tokens.bytes / sizeof(int32_t);
    } else if (asked->has_text) {
        TS_TRY(ts_models_require_tokenizer(models));
        int32_t *encoded;
        TS_TRY(ts_tokenizer_encode_prompt(models->tokenizer, asked->text.data, asked->text.bytes, asked->parse_special,
                                          &encoded, &count));
        request->tokens = (ts_buffer){encoded, count * sizeof *encoded, count * sizeof *encoded};
    } else {
        TS_TRY(ts_buffer_append(&request->tokens, asked->token_ids, count * sizeof *asked->token_ids));
    }
    /* The context must leave room for one token. */
    TS_TRY(ts_prompt_check(request->tokens.data, count, models->target.vocabulary, models->target.max_context - 1));
    request->prompt_length = (int)count;
    return TS_OK;
}

static ts_status start_commit(ts_request *request, const ts_generate_request *asked, const ts_models *models) {
    TS_TRY(
        ts_tokens_check("stop_token_ids", asked->stop_token_ids, asked->stop_token_count, models->target.vocabulary));
    /* ts_commit_create refuses a count beyond these before it reads any. */
    const char *stops[TS_MAX_STOP_STRINGS];
    size_t stop_bytes[TS_MAX_STOP_STRINGS];
    for (size_t i = 0; i < asked->stop_count && i < TS_MAX_STOP_STRINGS; i++) {
        stops[i] = asked->stops[i].data;
        stop_bytes[i] = asked->stops[i].bytes;
    }
    ts_commit_rules rules = {.tokenizer = models->tokenizer,
                             .max_tokens = request->max_length - request->prompt_length,
                             .end_tokens = models->target.end_tokens,
                             .end_token_count = (size_t)models->target.end_token_count,
                             .ignore_end_tokens = asked->ignore_end_tokens,
                             .stop_tokens = asked->stop_token_ids,
                             .stop_token_count = asked->stop_token_count,
                             .stop_strings = stops,
                             .stop_string_bytes = stop_bytes,
                             .stop_string_count = asked->stop_count};
    return ts_commit_create(&rules, &request->commit);
}

static ts_status read_sampling(ts_request *request, const ts_generate_request *asked, const ts_models *models) {
    TS_TRY(ts_sampling_check(&asked->sampling, models->target.vocabulary));
    ts_buffer biases = {0};
    TS_TRY(
        ts_buffer_append(&biases, asked->sampling.biases, asked->sampling.bias_count * sizeof *asked->sampling.biases));
    request->sampling = asked->sampling;
    request->sampling.biases = biases.data;
    return TS_OK;
}

static ts_status read_asked(ts_request *request, const ts_generate_request *asked, const ts_models *models,
                            int default_budget) {
    TS_TRY(read_sampling(request, asked, models));
    if (asked->has_budget && asked->budget > TS_MAX_BUDGET) {
        return TS_FAIL(TS_INVALID, "budget is %u; the limit is %d", asked->budget, TS_MAX_BUDGET);
    }
    TS_TRY(read_prompt(request, asked, models));
    if (models->kind != NULL) {
        request->budget = asked->has_budget ? (int)asked->budget : default_budget;
    }
    int64_t max_length =
        (int64_t)request->prompt_length + (asked->max_tokens > 0 ? asked->max_tokens : DEFAULT_MAX_TOKENS);
    if (asked->chat != NULL && asked->max_tokens == 0) {
        max_length = (int64_t)request->prompt_length +
                     request->room.after(request->room.context, (size_t)request->prompt_length);
    }
    request->max_length = max_length < models->target.max_context ? (int)max_length : models->target.max_context;
    return start_commit(request, asked, models);
}

void ts_request_ask(ts_request *request, const ts_generate_request *asked, const ts_models *models,
                    int default_budget) {
    ts_status status = read_asked(request, asked, models, default_budget);
    request->phase = TS_REQUEST_QUEUED;
    if (status != TS_OK) {
        ts_request_fail(request, status);
    }
}

void ts_request_read(ts_request *request, const ts_models *models, int default_budget) {
    ts_packet *packet = ts_stream_take(request->client);
    if (packet == NULL) {
        if (ts_stream_input_ended(request->client) || ts_clock_seconds() > request->arrival_time + ARRIVAL_SECONDS) {
            ts_request_fail(request, TS_FAIL(TS_INVALID, "the call sent no request"));
        }
        return;
    }
    ts_generate_request asked;
    ts_status status = ts_generate_request_read(packet, &asked);
    if (status == TS_OK) {
        ts_request_ask(request, &asked, models, default_budget);
    } else {
        ts_request_fail(request, status);
    }
    ts_packet_destroy(packet);
}

static ts_status keep_alternatives(ts_request *request, const ts_path *path, int tokens) {
    for (size_t i = 0; i < tokens * (size_t)request->sampling.top_logprobs; i++) {
        TS_TRY(ts_buffer_append(&request->top_tokens, &path->alternatives[i].token, sizeof(int32_t)));
        TS_TRY(ts_buffer_append(&request->top_logprobs, &path->alternatives[i].logprob, sizeof(float)));
    }
    return TS_OK;
}

static void note_first_token(ts_request *request, double now, ts_device_seconds waited) {
    const ts_drafter_metrics *metrics = ts_metrics();
    request->first_token_time = now;
    request->waited_at_first_token = waited;
    ts_metric_observe(metrics->queue_seconds, request->placed_time - request->arrival_time, 1);
    ts_metric_observe(metrics->first_token_seconds, now - request->arrival_time, 1);
    ts_metric_add(metrics->prompt_tokens, request->prompt_length);
    ts_metric_add(metrics->cached_tokens, request->cached_tokens);
}

static ts_status commit_path(ts_request *request, const ts_path *path, ts_device_seconds waited) {
    int before = ts_commit_token_count(request->commit);
    for (int i = 0; i < path->length; i++) {
        TS_TRY(ts_commit_push(request->commit, path->tokens[i], path->logprobs[i]));
    }
    int added = ts_commit_token_count(request->commit) - before;
    TS_TRY(keep_alternatives(request, path, added));
    ts_metric_add(ts_metrics()->generation_tokens, added);
    double now = ts_clock_seconds();
    if (before == 0) {
        note_first_token(request, now, waited);
    } else {
        ts_metric_observe(ts_metrics()->between_seconds, now - request->last_token_time, 1);
        TS_TRY(ts_buffer_append(&request->accept_lengths, &(uint32_t){(uint32_t)added}, sizeof(uint32_t)));
    }
    request->last_token_time = now;
    request->waited_at_last_token = waited;
    request->fruitless_moves = 0;
    return TS_OK;
}

void ts_request_accept(ts_request *request, const ts_path *path, ts_device_seconds waited) {
    ts_status status = ts_buffer_append(&request->tokens, path->tokens, path->length * sizeof *path->tokens);
    if (status != TS_OK) {
        /* No cache may be filed under tokens that the request does not have. */
        request->placement.length = 0;
        request->draft.backlog.bytes = 0;
    } else if (request->client != NULL) {
        status = commit_path(request, path, waited);
    }
    if (status != TS_OK) {
        ts_request_fail(request, status);
    }
}

static ts_generate_finish finish_of(const ts_request *request) {
    ts_device_seconds first = request->waited_at_first_token;
    ts_device_seconds last = request->waited_at_last_token;
    return (ts_generate_finish){.stopped = ts_commit_finish(request->commit) == TS_FINISH_STOP,
                                .prompt_tokens = (uint32_t)request->prompt_length,
                                .completion_tokens = (uint32_t)ts_commit_token_count(request->commit),
                                .accept_lengths = request->accept_lengths.data,
                                .rounds = request->accept_lengths.bytes / sizeof(uint32_t),
                                .prefill_seconds = request->first_token_time - request->arrival_time,
                                .decode_seconds = request->last_token_time - request->first_token_time,
                                .drafter_device_seconds = last.drafter - first.drafter,
                                .verifier_device_seconds = last.verifier - first.verifier,
                                .cached_tokens = request->cached_tokens,
                                .draft_nodes = request->draft_nodes,
                                .preemptions = request->preemptions,
                                .failovers = request->failovers};
}

static void send_news(ts_request *request) {
    ts_commit_chunk chunk = ts_commit_drain(request->commit);
    ts_generate_response response = {.prompt_ids = request->tokens.data,
                                     .prompt_count = request->written_tokens == 0 ? (size_t)request->prompt_length : 0,
                                     .token_ids = chunk.tokens,
                                     .logprobs = chunk.logprobs,
                                     .token_count = chunk.token_count,
                                     .text = {chunk.text, chunk.text_bytes},
                                     .finished = ts_commit_finish(request->commit) != TS_FINISH_NONE,
                                     .finish = finish_of(request),
                                     .top_token_ids = request->top_tokens.data,
                                     .top_logprobs = request->top_logprobs.data,
                                     .top_count = request->sampling.top_logprobs};
    request->client_kind->send(request->client, &response);
    request->written_tokens += (int)chunk.token_count;
    request->top_tokens.bytes = request->top_logprobs.bytes = 0;
}

static void end_call(ts_request *request, ts_status status, ts_metric *outcome) {
    ts_metric_add(outcome, 1);
    request->client_kind->finish(request->client, status);
    request->client = NULL;
}

static void succeed(ts_request *request) {
    const ts_drafter_metrics *metrics = ts_metrics();
    ts_generate_finish finish = finish_of(request);
    ts_metric_observe(metrics->request_seconds, finish.prefill_seconds + finish.decode_seconds, 1);
    if (finish.completion_tokens > 1) {
        ts_metric_observe(metrics->per_token_seconds, finish.decode_seconds / (finish.completion_tokens - 1), 1);
    }
    end_call(request, TS_OK, finish.stopped ? metrics->stopped : metrics->at_length);
}

void ts_request_write(ts_request *request) {
    if (request->client == NULL) {
        return;
    }
    if (request->commit != NULL && ts_commit_token_count(request->commit) > request->written_tokens) {
        send_news(request);
    }
    if (!ts_request_wants_tokens(request)) {
        succeed(request);
    } else if (request->client_kind->has_gone(request->client)) {
        end_call(request, TS_FAIL(TS_CANCELLED, "the client has gone"), ts_metrics()->cancelled);
    }
}

void ts_request_fail(ts_request *request, ts_status status) {
    if (request->client != NULL) {
        bool is_fault = status == TS_UNAVAILABLE || status == TS_INTERNAL;
        end_call(request, status, is_fault ? ts_metrics()->failed : ts_metrics()->refused);
    }
}

bool ts_request_wants_tokens(const ts_request *request) {
    return request->client != NULL && (request->commit == NULL || ts_commit_finish(request->commit) == TS_FINISH_NONE);
}

bool ts_request_is_backed_up(const ts_request *request) {
    return request->client_kind->backlog(request->client) >= MAX_BACKLOG_BYTES;
}

bool ts_request_has_begun(const ts_request *request) {
    return request->tokens.bytes > request->prompt_length * sizeof(int32_t);
}

int ts_request_context(const ts_request *request) {
    return (int)(request->tokens.bytes / sizeof(int32_t)) - ts_request_has_begun(request);
}

const int32_t *ts_request_root(const ts_request *request) {
    return (const int32_t *)request->tokens.data + ts_request_context(request);
}
