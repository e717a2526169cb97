#include "common/rpc/messages/generate_codec.h"

#include "common/rpc/messages/grammar_codec.h"
#include "common/rpc/messages/sampling_codec.h"
#include "common/text/utf8.h"

#include <grpc/support/alloc.h>
#include <treespec/v1/drafter.pb-c.h>

/* One block, for gpr_free. */
static Treespec__V1__Chat *chat_to_wire(const ts_generate_chat *chat) {
    size_t count = chat->message_count;
    Treespec__V1__Chat *wire = gpr_malloc(sizeof *wire + count * (sizeof(Treespec__V1__ChatMessage) + sizeof(void *)));
    treespec__v1__chat__init(wire);
    Treespec__V1__ChatMessage *messages = (Treespec__V1__ChatMessage *)(wire + 1);
    wire->messages = (Treespec__V1__ChatMessage **)(messages + count);
    wire->n_messages = count;
    wire->no_thinking = chat->no_thinking;
    wire->split_reasoning = chat->split_reasoning;
    for (size_t i = 0; i < count; i++) {
        treespec__v1__chat_message__init(&messages[i]);
        messages[i].role = ts_wire_bytes(chat->messages[i].role.data, chat->messages[i].role.bytes);
        messages[i].content = ts_wire_bytes(chat->messages[i].content.data, chat->messages[i].content.bytes);
        wire->messages[i] = &messages[i];
    }
    return wire;
}

void ts_generate_request_send(ts_stream *stream, const ts_generate_request *request) {
    Treespec__V1__GenerateRequest wire = TREESPEC__V1__GENERATE_REQUEST__INIT;
    Treespec__V1__TokenIds ids = TREESPEC__V1__TOKEN_IDS__INIT;
    Treespec__V1__Chat *chat = request->chat != NULL ? chat_to_wire(request->chat) : NULL;
    if (chat != NULL) {
        wire.prompt_case = TREESPEC__V1__GENERATE_REQUEST__PROMPT_CHAT;
        wire.chat = chat;
    } else if (request->has_text) {
        wire.prompt_case = TREESPEC__V1__GENERATE_REQUEST__PROMPT_TEXT;
        wire.text = ts_wire_bytes(request->text.data, request->text.bytes);
    } else {
        ids.ids = (int32_t *)request->token_ids;
        ids.n_ids = request->token_count;
        wire.prompt_case = TREESPEC__V1__GENERATE_REQUEST__PROMPT_TOKEN_IDS;
        wire.token_ids = &ids;
    }
    wire.max_tokens = request->max_tokens;
    wire.sampling = ts_sampling_to_wire(&request->sampling);
    if (request->has_budget) {
        wire.tree_size_case = TREESPEC__V1__GENERATE_REQUEST__TREE_SIZE_BUDGET;
        wire.budget = request->budget;
    }
    wire.n_stop = request->stop_count;
    wire.stop = gpr_malloc(request->stop_count * sizeof *wire.stop);
    for (size_t i = 0; i < request->stop_count; i++) {
        wire.stop[i] = ts_wire_bytes(request->stops[i].data, request->stops[i].bytes);
    }
    wire.stop_token_ids = (int32_t *)request->stop_token_ids;
    wire.n_stop_token_ids = request->stop_token_count;
    wire.ignore_end_tokens = request->ignore_end_tokens;
    wire.parse_special = request->parse_special;
    wire.cache_salt = ts_wire_bytes(request->cache_salt.data, request->cache_salt.bytes);
    wire.request_id = ts_wire_bytes(request->request_id.data, request->request_id.bytes);
    wire.grammar = ts_grammar_to_wire(&request->grammar_source);
    wire.min_tokens = request->min_tokens;
    wire.prompt_logprobs = request->prompt_logprobs;
    wire.prompt_only = request->prompt_only;
    Treespec__V1__TokenIds prediction = TREESPEC__V1__TOKEN_IDS__INIT;
    if (request->prediction_count > 0) {
        prediction.ids = (int32_t *)request->prediction_ids;
        prediction.n_ids = request->prediction_count;
        wire.prediction_case = TREESPEC__V1__GENERATE_REQUEST__PREDICTION_PREDICTION_IDS;
        wire.prediction_ids = &prediction;
    } else if (request->prediction_text.bytes > 0) {
        wire.prediction_case = TREESPEC__V1__GENERATE_REQUEST__PREDICTION_PREDICTION_TEXT;
        wire.prediction_text = ts_wire_bytes(request->prediction_text.data, request->prediction_text.bytes);
    }
    ts_stream_send(stream, &wire.base);
    gpr_free(wire.grammar);
    gpr_free(chat);
    gpr_free(wire.stop);
    gpr_free(wire.sampling);
}

static ts_status read_text(ProtobufCBinaryData wire, const char *what, ts_rpc_text *out) {
    *out = (ts_rpc_text){wire.len > 0 ? (const char *)wire.data : "", wire.len};
    return ts_utf8_valid_bytes(out->data, out->bytes) == out->bytes
               ? TS_OK
               : TS_FAIL(TS_INVALID, "%s is not valid UTF-8", what);
}

static ts_status read_chat(ts_packet *packet, const Treespec__V1__Chat *wire, const ts_generate_chat **out) {
    ts_chat_message *messages = ts_packet_alloc(packet, wire->n_messages * sizeof *messages);
    for (size_t i = 0; i < wire->n_messages; i++) {
        TS_TRY(read_text(wire->messages[i]->role, "a message's role", &messages[i].role));
        TS_TRY(read_text(wire->messages[i]->content, "a message's content", &messages[i].content));
    }
    ts_generate_chat *chat = ts_packet_alloc(packet, sizeof *chat);
    *chat = (ts_generate_chat){messages, wire->n_messages, wire->no_thinking, wire->split_reasoning};
    *out = chat;
    return TS_OK;
}

ts_status ts_generate_request_read(ts_packet *packet, ts_generate_request *out) {
    void *message;
    TS_TRY(ts_packet_unpack(packet, &treespec__v1__generate_request__descriptor, &message));
    const Treespec__V1__GenerateRequest *wire = message;
    ts_rpc_text *stops = ts_packet_alloc(packet, wire->n_stop * sizeof *stops);
    *out = (ts_generate_request){
        .has_text = wire->prompt_case == TREESPEC__V1__GENERATE_REQUEST__PROMPT_TEXT,
        .max_tokens = wire->max_tokens,
        .has_budget = wire->tree_size_case == TREESPEC__V1__GENERATE_REQUEST__TREE_SIZE_BUDGET,
        .budget = wire->budget,
        .stops = stops,
        .stop_count = wire->n_stop,
        .stop_token_ids = wire->stop_token_ids,
        .stop_token_count = wire->n_stop_token_ids,
        .ignore_end_tokens = wire->ignore_end_tokens,
        .parse_special = wire->parse_special,
        .sampling = ts_sampling_read(packet, wire->sampling),
        .grammar_source = ts_grammar_read(packet, wire->grammar),
        .min_tokens = wire->min_tokens,
        .prompt_logprobs = wire->prompt_logprobs,
        .prompt_only = wire->prompt_only,
    };
    if (wire->prediction_case == TREESPEC__V1__GENERATE_REQUEST__PREDICTION_PREDICTION_IDS) {
        out->prediction_ids = wire->prediction_ids->ids;
        out->prediction_count = wire->prediction_ids->n_ids;
    }
    if (wire->prediction_case == TREESPEC__V1__GENERATE_REQUEST__PREDICTION_PREDICTION_TEXT) {
        TS_TRY(read_text(wire->prediction_text, "the prediction", &out->prediction_text));
    }
    if (wire->prompt_case == TREESPEC__V1__GENERATE_REQUEST__PROMPT_TOKEN_IDS) {
        out->token_ids = wire->token_ids->ids;
        out->token_count = wire->token_ids->n_ids;
    }
    if (wire->prompt_case == TREESPEC__V1__GENERATE_REQUEST__PROMPT_CHAT) {
        TS_TRY(read_chat(packet, wire->chat, &out->chat));
    }
    for (size_t i = 0; i < wire->n_stop; i++) {
        TS_TRY(read_text(wire->stop[i], "a stop string", &stops[i]));
    }
    TS_TRY(read_text(wire->cache_salt, "cache_salt", &out->cache_salt));
    TS_TRY(read_text(wire->request_id, "request_id", &out->request_id));
    return out->has_text ? read_text(wire->text, "the prompt", &out->text) : TS_OK;
}

void ts_generate_response_send(ts_stream *stream, const ts_generate_response *response) {
    Treespec__V1__GenerateResponse wire = TREESPEC__V1__GENERATE_RESPONSE__INIT;
    wire.prompt_ids = (int32_t *)response->prompt_ids;
    wire.n_prompt_ids = response->prompt_count;
    wire.token_ids = (int32_t *)response->token_ids;
    wire.n_token_ids = response->token_count;
    wire.logprobs = (float *)response->logprobs;
    wire.n_logprobs = response->token_count;
    wire.top_token_ids = (int32_t *)response->top_token_ids;
    wire.top_logprobs = (float *)response->top_logprobs;
    wire.n_top_token_ids = wire.n_top_logprobs = response->token_count * response->top_count;
    wire.text = ts_wire_bytes(response->text.data, response->text.bytes);
    wire.reasoning = ts_wire_bytes(response->reasoning.data, response->reasoning.bytes);
    wire.prompt_logprobs = (float *)response->prompt_logprobs;
    wire.n_prompt_logprobs = response->prompt_logprob_count;
    wire.prompt_top_token_ids = (int32_t *)response->prompt_top_token_ids;
    wire.prompt_top_logprobs = (float *)response->prompt_top_logprobs;
    wire.n_prompt_top_token_ids = wire.n_prompt_top_logprobs = response->prompt_logprob_count * response->top_count;
    Treespec__V1__Finish finish = TREESPEC__V1__FINISH__INIT;
    if (response->finished) {
        finish.reason = response->finish.stopped ? TREESPEC__V1__FINISH_REASON__FINISH_REASON_STOP
                                                 : TREESPEC__V1__FINISH_REASON__FINISH_REASON_LENGTH;
        finish.prompt_tokens = response->finish.prompt_tokens;
        finish.completion_tokens = response->finish.completion_tokens;
        finish.accept_lengths = (uint32_t *)response->finish.accept_lengths;
        finish.n_accept_lengths = response->finish.rounds;
        finish.prefill_seconds = response->finish.prefill_seconds;
        finish.decode_seconds = response->finish.decode_seconds;
        finish.drafter_device_seconds = response->finish.drafter_device_seconds;
        finish.verifier_device_seconds = response->finish.verifier_device_seconds;
        finish.cached_tokens = response->finish.cached_tokens;
        finish.draft_nodes = response->finish.draft_nodes;
        finish.preemptions = response->finish.preemptions;
        finish.failovers = response->finish.failovers;
        wire.finish = &finish;
    }
    ts_stream_send(stream, &wire.base);
}

ts_status ts_generate_response_read(ts_packet *packet, ts_generate_response *out) {
    void *message;
    TS_TRY(ts_packet_unpack(packet, &treespec__v1__generate_response__descriptor, &message));
    const Treespec__V1__GenerateResponse *wire = message;
    if (wire->n_logprobs != wire->n_token_ids) {
        return TS_FAIL(TS_INVALID, "a response has %zu tokens but %zu log-probabilities", wire->n_token_ids,
                       wire->n_logprobs);
    }
    size_t positions = wire->n_token_ids + wire->n_prompt_logprobs;
    size_t top_count = positions > 0 ? (wire->n_top_token_ids + wire->n_prompt_top_token_ids) / positions : 0;
    if (wire->n_top_token_ids != top_count * wire->n_token_ids || wire->n_top_logprobs != wire->n_top_token_ids ||
        wire->n_prompt_top_token_ids != top_count * wire->n_prompt_logprobs ||
        wire->n_prompt_top_logprobs != wire->n_prompt_top_token_ids) {
        return TS_FAIL(TS_INVALID, "a response's top_logprobs do not fit its %zu tokens", wire->n_token_ids);
    }
    *out = (ts_generate_response){.prompt_ids = wire->prompt_ids,
                                  .prompt_count = wire->n_prompt_ids,
                                  .token_ids = wire->token_ids,
                                  .logprobs = wire->logprobs,
                                  .token_count = wire->n_token_ids,
                                  .finished = wire->finish != NULL,
                                  .top_token_ids = wire->top_token_ids,
                                  .top_logprobs = wire->top_logprobs,
                                  .top_count = top_count,
                                  .prompt_logprob_count = wire->n_prompt_logprobs,
                                  .prompt_logprobs = wire->prompt_logprobs,
                                  .prompt_top_token_ids = wire->prompt_top_token_ids,
                                  .prompt_top_logprobs = wire->prompt_top_logprobs};
    if (wire->finish != NULL) {
        out->finish = (ts_generate_finish){
            .stopped = wire->finish->reason == TREESPEC__V1__FINISH_REASON__FINISH_REASON_STOP,
            .prompt_tokens = wire->finish->prompt_tokens,
            .completion_tokens = wire->finish->completion_tokens,
            .accept_lengths = wire->finish->accept_lengths,
            .rounds = wire->finish->n_accept_lengths,
            .prefill_seconds = wire->finish->prefill_seconds,
            .decode_seconds = wire->finish->decode_seconds,
            .drafter_device_seconds = wire->finish->drafter_device_seconds,
            .verifier_device_seconds = wire->finish->verifier_device_seconds,
            .cached_tokens = wire->finish->cached_tokens,
            .draft_nodes = wire->finish->draft_nodes,
            .preemptions = wire->finish->preemptions,
            .failovers = wire->finish->failovers,
        };
    }
    TS_TRY(read_text(wire->reasoning, "a response's reasoning", &out->reasoning));
    return read_text(wire->text, "a response's text", &out->text);
}
