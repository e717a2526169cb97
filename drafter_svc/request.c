#include "drafter_svc/request.h"

#include "common/rpc/generate_codec.h"
#include "common/rpc/request_check.h"
#include "kernels/clock.h"

#include <stdlib.h>

enum {
    DEFAULT_MAX_TOKENS = 128,
    MAX_BACKLOG_BYTES = 64 << 10,
    ARRIVAL_SECONDS = 60, /* a call that sends nothing must not keep its place in the queue */
};

ts_request *ts_request_create(uint64_t id, ts_stream *client) {
    ts_request *request = malloc(sizeof *request);
    if (request == NULL) {
        ts_stream_finish(client, TS_FAIL(TS_EXHAUSTED, "out of memory for a request"));
        return NULL;
    }
    *request = (ts_request){.id = id, .client = client, .arrival_time = ts_clock_seconds()};
    return request;
}

void ts_request_destroy(ts_request *request) {
    ts_stream_abort(request->client, TS_UNAVAILABLE);
    ts_commit_destroy(request->commit);
    ts_buffer_free(&request->accept_lengths);
    free(request->prompt);
    free(request);
}

static ts_status read_prompt(ts_request *request, const ts_generate_request *asked, const ts_models *models) {
    size_t count = asked->token_count;
    if (asked->has_text && models->tokenizer == NULL) {
        return TS_FAIL(TS_INVALID, "a text prompt needs a tokenizer, and this model has none; send token ids");
    }
    if (asked->has_text) {
        TS_TRY(ts_tokenizer_encode(models->tokenizer, asked->text.data, asked->text.bytes, asked->parse_special,
                                   &request->prompt, &count));
    } else {
        ts_buffer copy = {0};
        TS_TRY(ts_buffer_append(&copy, asked->token_ids, count * sizeof *asked->token_ids));
        request->prompt = copy.data;
    }
    /* The context must leave room for one token. */
    TS_TRY(ts_prompt_check(request->prompt, count, models->target.vocabulary, models->target.max_context - 1));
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

static ts_status read_message(ts_request *request, ts_packet *packet, const ts_models *models, int default_budget) {
    ts_generate_request asked;
    TS_TRY(ts_generate_request_read(packet, &asked));
    TS_TRY(ts_temperature_check(asked.temperature));
    if (asked.has_budget && asked.budget > TS_MAX_BUDGET) {
        return TS_FAIL(TS_INVALID, "budget is %u; the limit is %d", asked.budget, TS_MAX_BUDGET);
    }
    TS_TRY(read_prompt(request, &asked, models));
    request->temperature = asked.temperature;
    request->seed = asked.seed;
    if (models->dflash != NULL) {
        request->budget = asked.has_budget ? (int)asked.budget : default_budget;
    }
    int64_t max_length =
        (int64_t)request->prompt_length + (asked.max_tokens > 0 ? asked.max_tokens : DEFAULT_MAX_TOKENS);
    request->max_length = max_length < models->target.max_context ? (int)max_length : models->target.max_context;
    return start_commit(request, &asked, models);
}

void ts_request_read(ts_request *request, const ts_models *models, int default_budget) {
    ts_packet *packet = ts_stream_take(request->client);
    if (packet == NULL) {
        if (ts_stream_input_ended(request->client) || ts_clock_seconds() > request->arrival_time + ARRIVAL_SECONDS) {
            ts_request_end(request, TS_FAIL(TS_INVALID, "the call sent no request"));
        }
        return;
    }
    ts_status status = read_message(request, packet, models, default_budget);
    ts_packet_destroy(packet);
    request->phase = TS_REQUEST_QUEUED;
    if (status != TS_OK) {
        ts_request_end(request, status);
    }
}

static ts_status commit_tokens(ts_request *request, const int32_t *tokens, const float *logprobs, int count) {
    int before = ts_commit_token_count(request->commit);
    for (int i = 0; i < count; i++) {
        TS_TRY(ts_commit_push(request->commit, tokens[i], logprobs[i]));
    }
    request->last_token_time = ts_clock_seconds();
    if (before == 0) {
        request->first_token_time = request->last_token_time;
        return TS_OK;
    }
    uint32_t added = (uint32_t)(ts_commit_token_count(request->commit) - before);
    return ts_buffer_append(&request->accept_lengths, &added, sizeof added);
}

void ts_request_accept(ts_request *request, const int32_t *tokens, const float *logprobs, int count) {
    request->root = tokens[count - 1];
    ts_status status = commit_tokens(request, tokens, logprobs, count);
    if (status != TS_OK) {
        ts_request_end(request, status);
    }
}

static void send_news(ts_request *request) {
    ts_commit_chunk chunk = ts_commit_drain(request->commit);
    ts_finish finish = ts_commit_finish(request->commit);
    ts_generate_response response = {
        .prompt_ids = request->prompt,
        .prompt_count = request->written_tokens == 0 ? (size_t)request->prompt_length : 0,
        .token_ids = chunk.tokens,
        .logprobs = chunk.logprobs,
        .token_count = chunk.token_count,
        .text = {chunk.text, chunk.text_bytes},
        .finished = finish != TS_FINISH_NONE,
        .finish = {.stopped = finish == TS_FINISH_STOP,
                   .prompt_tokens = (uint32_t)request->prompt_length,
                   .completion_tokens = (uint32_t)ts_commit_token_count(request->commit),
                   .accept_lengths = request->accept_lengths.data,
                   .rounds = ts_request_rounds(request),
                   .prefill_seconds = request->first_token_time - request->arrival_time,
                   .decode_seconds = request->last_token_time - request->first_token_time}};
    ts_generate_response_send(request->client, &response);
    request->written_tokens += (int)chunk.token_count;
}

void ts_request_write(ts_request *request) {
    if (request->client == NULL) {
        return;
    }
    if (request->commit != NULL && ts_commit_token_count(request->commit) > request->written_tokens) {
        send_news(request);
    }
    if (!ts_request_wants_tokens(request) || ts_stream_ended(request->client)) {
        ts_request_end(request, TS_OK);
    }
}

void ts_request_end(ts_request *request, ts_status status) {
    if (request->client != NULL) {
        ts_stream_finish(request->client, status);
        request->client = NULL;
    }
}

bool ts_request_wants_tokens(const ts_request *request) {
    return request->client != NULL && (request->commit == NULL || ts_commit_finish(request->commit) == TS_FINISH_NONE);
}

bool ts_request_is_backed_up(const ts_request *request) {
    return ts_stream_backlog(request->client) >= MAX_BACKLOG_BYTES;
}

uint32_t ts_request_rounds(const ts_request *request) {
    return (uint32_t)(request->accept_lengths.bytes / sizeof(uint32_t));
}
