#include "drafter_svc/api/grpc.h"

#include "common/base/log.h"
#include "common/chat/edit.h"
#include "common/rpc/codes.h"
#include "common/rpc/messages/generate_codec.h"
#include "common/rpc/worker.h"
#include "drafter_svc/api/prompt.h"
#include "drafter_svc/api/reasoning_split.h"
#include "drafter_svc/request/request.h"
#include "kernels/base/clock.h"

#include <stdlib.h>
#include <string.h>

enum {
    DEFAULT_MAX_TOKENS = 128, /* A chat has no limit by default. */
    MAX_MESSAGES = 10000,
    COMPILER_THREADS = 4,
    ARRIVAL_SECONDS = 60,       /* A call that sends nothing must not keep its place in the queue. */
    MAX_HELD_BYTES = 128 << 20, /* of all the large messages that have arrived and are not yet requests */
};

/* Each size of message has a worker of its own, so that none waits for a much larger one. */
static const size_t READER_BYTES[] = {TS_LARGE_REQUEST_BYTES, 2 << 20, SIZE_MAX};

enum {
    READERS = sizeof READER_BYTES / sizeof *READER_BYTES
};

struct ts_grpc_api {
    const ts_text_model *model;
    ts_scheduler *scheduler;
    ts_worker *readers[READERS];
    ts_worker *compiler; /* A slow grammar holds up no reader. */
    atomic_size_t held_bytes;
};

/* A call's message, and what a worker makes of it. It outlives a call that ends while the worker is at it. */
typedef struct call_input {
    ts_job job;
    ts_worker *worker;
    ts_grpc_api *api;
    ts_packet *packet;
    size_t large_bytes;          /* of the packet as it arrived; 0 for a small one */
    ts_generate_request request; /* It points into `packet`, `prompt` and `prediction`, and holds its grammar. */
    ts_prompt prompt;
    int32_t *prediction;
    ts_status status;
    char message[1024]; /* the cause of a failure */
} call_input;

typedef struct call {
    ts_grpc_api *api;
    ts_stream *stream;
    double deadline;   /* for its message to arrive */
    call_input *input; /* NULL before the message arrives, and once the scheduler has copied it */
    bool received;     /* The scheduler has had its input, and so logs its end. */
    ts_reasoning_split split;
    bool is_broken; /* A response was lost for want of memory. */
} call;

/* Reading a message, on a worker's thread. */

static ts_status list_messages(const ts_generate_chat *chat, json_t *list) {
    if (chat->message_count > MAX_MESSAGES) {
        return TS_FAIL(TS_INVALID, "the chat has %zu messages; the limit is %d", chat->message_count, MAX_MESSAGES);
    }
    for (size_t i = 0; i < chat->message_count; i++) {
        const ts_chat_message *message = &chat->messages[i];
        TS_TRY(ts_json_push(list, json_pack("{ss% ss%}", "role", message->role.data, message->role.bytes, "content",
                                            message->content.data, message->content.bytes)));
    }
    return TS_OK;
}

static bool is_discarded(void *job) {
    return ((const ts_job *)job)->discarded;
}

static ts_status build_prompt(call_input *input, ts_prompt_source source) {
    source.has_gone = is_discarded;
    source.client = &input->job;
    return ts_prompt_build(input->api->model, &source, input->api->model->max_context, &input->prompt);
}

static ts_status build_chat_prompt(call_input *input, const ts_generate_chat *chat) {
    json_t *variables = chat->no_thinking ? json_pack("{sb sb}", "enable_thinking", 0, "thinking", 0) : json_object();
    TS_TRY(ts_json_made(variables));
    json_t *messages = json_array();
    ts_status status = list_messages(chat, messages);
    if (status == TS_OK) {
        ts_chat_request conversation = {.messages = messages, .variables = variables};
        status = build_prompt(input, (ts_prompt_source){.chat = &conversation});
    }
    json_decref(messages);
    json_decref(variables);
    return status;
}

static ts_status read_message(call_input *input) {
    ts_generate_request *request = &input->request;
    TS_TRY(ts_generate_request_read(input->packet, request));
    /* A bad setting is refused before the slow work. */
    TS_TRY(ts_request_check_settings(input->api->model, request));
    if (request->chat != NULL) {
        TS_TRY(build_chat_prompt(input, request->chat));
    } else {
        ts_prompt_source source = {.text = request->has_text ? request->text : (ts_rpc_text){0},
                                   .parse_special = request->parse_special,
                                   .ids = request->token_ids,
                                   .id_count = request->token_count};
        TS_TRY(build_prompt(input, source));
        request->max_tokens = request->max_tokens > 0 ? request->max_tokens : DEFAULT_MAX_TOKENS;
    }
    request->api = "grpc";
    request->is_chat = request->chat != NULL;
    request->in_reasoning = input->prompt.in_reasoning;
    request->token_ids = input->prompt.ids;
    request->token_count = input->prompt.count;
    if (request->prediction_text.bytes > 0) {
        TS_TRY(ts_text_model_encode_prediction(input->api->model, request->prediction_text, &input->prediction,
                                               &request->prediction_count));
        request->prediction_ids = input->prediction;
    }
    return TS_OK;
}

static void read_input(void *context) {
    call_input *input = context;
    input->status = read_message(input);
    snprintf(input->message, sizeof input->message, "%s", ts_error_message());
}

static void compile_grammar(void *context) {
    call_input *input = context;
    const ts_text_model *model = input->api->model;
    ts_grammar_source source = input->request.grammar_source;
    if (input->request.chat != NULL && !source.gate.is_used) {
        bool may_think = !input->request.chat->no_thinking && !input->prompt.after_reasoning;
        source.gate = ts_prompt_gate(model->tokenizer, input->prompt.in_reasoning, may_think);
    }
    input->status = ts_grammar_compile(model->grammars, &source, &input->request.grammar);
    snprintf(input->message, sizeof input->message, "%s", ts_error_message());
}

static void destroy_input(void *context) {
    call_input *input = context;
    input->api->held_bytes -= input->large_bytes;
    ts_packet_destroy(input->packet);
    ts_grammar_release(input->request.grammar);
    free(input->prediction);
    free(input->prompt.ids);
    free(input);
}

/* The client table, on the scheduler's thread. */

/* Hands the call's message to a worker, if it has arrived. */
static ts_status take_message(call *self) {
    ts_packet *packet = ts_stream_take(self->stream);
    if (packet == NULL) {
        bool is_overdue = ts_stream_input_ended(self->stream) || ts_clock_seconds() > self->deadline;
        return is_overdue ? TS_FAIL(TS_INVALID, "the call sent no request") : TS_OK;
    }
    ts_grpc_api *api = self->api;
    size_t bytes = ts_packet_bytes(packet);
    int reader = 0;
    while (bytes > READER_BYTES[reader]) {
        reader++;
    }
    size_t large_bytes = reader > 0 ? bytes : 0;
    /* The largest leave room for the others. */
    size_t room = reader == READERS - 1 ? MAX_HELD_BYTES / 2 : MAX_HELD_BYTES;
    bool fits = large_bytes == 0 || api->held_bytes + large_bytes <= room;
    call_input *input = self->input = fits ? malloc(sizeof *input) : NULL;
    if (input == NULL) {
        ts_packet_destroy(packet);
        return TS_FAIL(TS_EXHAUSTED, "too many large requests are arriving at once");
    }
    api->held_bytes += large_bytes;
    *input = (call_input){.job = {.run = read_input, .destroy = destroy_input, .context = input},
                          .worker = api->readers[reader],
                          .api = api,
                          .packet = packet,
                          .large_bytes = large_bytes};
    ts_worker_post(input->worker, &input->job);
    return TS_OK;
}

static ts_status receive(void *client, const ts_generate_request **out) {
    call *self = client;
    call_input *input = self->input;
    *out = NULL;
    if (input == NULL) {
        return take_message(self);
    }
    if (!ts_worker_is_done(input->worker, &input->job)) {
        return TS_OK;
    }
    if (input->status != TS_OK) {
        return TS_FAIL(input->status, "%s", input->message);
    }
    if (input->request.grammar_source.kind != TS_GRAMMAR_NONE && input->request.grammar == NULL) {
        input->job = (ts_job){.run = compile_grammar, .destroy = destroy_input, .context = input};
        input->worker = self->api->compiler;
        ts_worker_post(input->worker, &input->job);
        return TS_OK;
    }
    if (input->request.chat != NULL && input->request.chat->split_reasoning) {
        TS_TRY(ts_reasoning_split_begin(&self->split, self->api->model->tokenizer, input->prompt.in_reasoning));
    }
    *out = &input->request;
    self->received = true;
    return TS_OK;
}

static void release_input(void *client) {
    call *self = client;
    if (self->input != NULL) {
        ts_worker_discard(self->input->worker, &self->input->job);
        self->input = NULL;
    }
}

static void send_response(void *client, const ts_generate_response *response) {
    call *self = client;
    ts_generate_response parted = *response;
    self->is_broken = self->is_broken || ts_reasoning_split_apply(&self->split, &parted) != TS_OK;
    if (!self->is_broken) {
        ts_generate_response_send(self->stream, &parted);
    }
}

static size_t backlog(void *client) {
    return ts_stream_backlog(((call *)client)->stream);
}

static bool has_gone(void *client) {
    const call *self = client;
    return self->is_broken || ts_stream_ended(self->stream);
}

/* A template's refusal may quote a chat. */
static void log_refusal(const call *self, ts_status status) {
    if (self->received) {
        return;
    }
    const call_input *input = self->input;
    bool is_read = input != NULL && ts_worker_is_done(input->worker, &input->job);
    char id[TS_MAX_REQUEST_ID_BYTES + 1];
    ts_rpc_text_repair(is_read ? input->request.request_id : (ts_rpc_text){0}, id, sizeof id);
    bool may_quote = is_read && input->request.chat != NULL && !ts_prompt_is_too_long(self->api->model, &input->prompt);
    ts_log_refusal("grpc", id, ts_status_name(status), may_quote ? "" : ts_error_message());
}

static void end_call(call *self, ts_status status, void (*end_stream)(ts_stream *stream, ts_status status)) {
    log_refusal(self, status);
    end_stream(self->stream, self->is_broken ? TS_FAIL(TS_EXHAUSTED, "out of memory for a reply") : status);
    release_input(self);
    ts_reasoning_split_free(&self->split);
    free(self);
}

static void finish_call(void *client, ts_status status) {
    end_call(client, status, ts_stream_finish);
}

static void abort_call(void *client, ts_status status) {
    end_call(client, status, ts_stream_abort);
}

static const ts_client_kind GRPC_CLIENT = {.receive = receive,
                                           .release_input = release_input,
                                           .send = send_response,
                                           .backlog = backlog,
                                           .has_gone = has_gone,
                                           .finish = finish_call,
                                           .abort = abort_call};

static void on_call(void *context, ts_stream *stream) {
    ts_grpc_api *api = context;
    call *self = malloc(sizeof *self);
    if (self == NULL) {
        ts_stream_finish(stream, TS_FAIL(TS_EXHAUSTED, "out of memory for a request"));
        return;
    }
    *self = (call){.api = api, .stream = stream, .deadline = ts_clock_seconds() + ARRIVAL_SECONDS};
    ts_status status = ts_scheduler_submit(api->scheduler, &GRPC_CLIENT, self);
    if (status != TS_OK) {
        finish_call(self, status);
    }
}

ts_status ts_grpc_api_create(const ts_text_model *model, ts_loop *loop, ts_scheduler *scheduler, ts_grpc_api **out) {
    ts_grpc_api *api = *out = malloc(sizeof *api);
    if (api == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    *api = (ts_grpc_api){.model = model, .scheduler = scheduler};
    for (int i = 0; i < READERS; i++) {
        TS_TRY(ts_worker_create(loop, 1, &api->readers[i]));
    }
    return ts_worker_create(loop, COMPILER_THREADS, &api->compiler);
}

void ts_grpc_api_serve(ts_grpc_api *api, ts_server *server) {
    ts_server_start(server, TS_GENERATE_METHOD, on_call, api);
}

void ts_grpc_api_destroy(ts_grpc_api *api) {
    if (api == NULL) {
        return;
    }
    for (int i = 0; i < READERS; i++) {
        ts_worker_destroy(api->readers[i]);
    }
    ts_worker_destroy(api->compiler);
    free(api);
}
