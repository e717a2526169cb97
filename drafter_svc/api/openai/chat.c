/* POST /v1/chat/completions: a conversation and its tools, and a message with reasoning and tool calls. */
#include "common/chat/edit.h"
#include "drafter_svc/api/openai/endpoints.h"
#include "drafter_svc/api/openai/errors.h"
#include "drafter_svc/api/openai/logprobs.h"
#include "drafter_svc/api/openai/request.h"
#include "drafter_svc/api/openai/response.h"

#include <inttypes.h>

static int read_logprobs(ts_request_reader *reader, int most) {
    ts_response_form *form = &reader->request->form;
    form->has_logprobs = ts_reader_flag(reader, "logprobs");
    int alternatives = ts_reader_whole(reader, "top_logprobs", 0, most, 0);
    if (alternatives > 0 && !form->has_logprobs) {
        ts_json_refuse(reader->fields, TS_INVALID, "top_logprobs needs logprobs to be true");
    }
    return alternatives;
}

static void check_tool(ts_request_reader *reader, const json_t *tool, size_t index) {
    const json_t *type = json_object_get(tool, "type");
    const json_t *function = json_object_get(tool, "function");
    if (json_is_string(type) && !ts_json_is_word(type, "function")) {
        ts_json_refuse(reader->fields, TS_UNSUPPORTED, "tools[%zu].type is \"%.80s\"; only \"function\" is supported",
                       index, json_string_value(type));
    } else if (json_string_length(json_object_get(function, "name")) == 0) {
        ts_json_refuse(reader->fields, TS_INVALID, "tools[%zu] must have a function with a name", index);
    } else if (json_is_true(json_object_get(function, "strict"))) {
        ts_json_refuse(reader->fields, TS_UNSUPPORTED,
                       "tools[%zu].function.strict is not supported: nothing holds the output to a schema", index);
    }
}

/* Gives the tools that the model is to be offered, or NULL. */
static const json_t *read_tools(ts_request_reader *reader) {
    const json_t *choice = ts_reader_value(reader, "tool_choice");
    if (choice != NULL && !ts_json_is_word(choice, "auto") && !ts_json_is_word(choice, "none")) {
        ts_json_refuse(reader->fields, TS_UNSUPPORTED,
                       "tool_choice must be \"auto\" or \"none\"; a forced choice is not supported");
    }
    const json_t *tools = ts_reader_value(reader, "tools");
    if (tools != NULL && !json_is_array(tools)) {
        ts_json_refuse(reader->fields, TS_INVALID, "tools must be a list");
    }
    size_t count = ts_json_is_word(choice, "none") ? 0 : json_array_size(tools);
    for (size_t i = 0; i < count; i++) {
        check_tool(reader, json_array_get(tools, i), i);
    }
    if (count > 0 && !ts_reply_knows_calls(reader->model->tokenizer)) {
        ts_json_refuse(reader->fields, TS_UNSUPPORTED,
                       "tools is not supported for this model: only calls in Kimi's and Qwen3's forms can be read");
    }
    if (!ts_json_bool_or(reader->fields, ts_reader_field(reader, "parallel_tool_calls"), true) && count > 0) {
        ts_json_refuse(reader->fields, TS_UNSUPPORTED, "parallel_tool_calls cannot be false: the model decides");
    }
    return count > 0 ? tools : NULL;
}

static void read_prompt(ts_request_reader *reader) {
    if (ts_reader_is_sound(reader) && reader->model->chat == NULL) {
        ts_reader_field(reader, "messages");
        ts_reader_note(reader, ts_prompt_require_chat(reader->model));
    }
    if (!ts_reader_is_sound(reader)) {
        return;
    }
    ts_chat_request chat = {.tools = read_tools(reader)};
    chat.variables = ts_json_child(reader->fields, ts_reader_field(reader, "chat_template_kwargs")).object;
    ts_reader_field(reader, "messages");
    ts_reader_refuse_unread(reader, "chat completion");
    chat.messages = ts_reader_value(reader, "messages");
    if (json_array_size(chat.messages) == 0) {
        ts_json_refuse(reader->fields, TS_INVALID, "messages must be a list of at least one message");
    }
    reader->request->form.finds_calls = chat.tools != NULL;
    ts_openai_build_prompt(reader, &(ts_prompt_source){.chat = &chat});
}

static ts_status parse(const ts_text_model *model, ts_rpc_text body, uint64_t default_seed, ts_http_request *out) {
    static const ts_openai_fields FIELDS = {.default_max_tokens = 0, read_logprobs, read_prompt};
    return ts_openai_parse(&FIELDS, model, body, default_seed, out);
}

typedef struct chat_response {
    ts_openai_response base;
    ts_reply *parser;
} chat_response;

static void release(ts_openai_response *response) {
    ts_reply_destroy(((chat_response *)response)->parser);
}

static ts_status digest(ts_openai_response *response, const ts_commit_chunk *chunk, bool last, bool *has_text) {
    ts_reply *parser = ((chat_response *)response)->parser;
    ts_reply_clear(parser);
    TS_TRY(ts_reply_push(parser, chunk, last));
    const ts_reply_parts *found = response->reply = ts_reply_found(parser);
    *has_text = found->reasoning.bytes + found->content.bytes + found->calls.bytes > 0;
    return TS_OK;
}

static void put_calls(const ts_openai_response *response, const ts_reply_parts *found, ts_json_writer *out) {
    const ts_tool_call *calls = found->calls.data;
    int count = (int)(found->calls.bytes / sizeof *calls);
    ts_json_put(out, "\"tool_calls\":[");
    for (int i = 0; i < count; i++) {
        int index = found->call_count - count + i;
        ts_json_put_comma(out);
        ts_json_put(out, "{");
        if (response->request->form.streams) {
            ts_json_put(out, "\"index\":%d,", index);
        }
        ts_json_put(out, "\"id\":");
        if (calls[i].id != NULL) {
            ts_json_put_string(out, calls[i].id);
        } else {
            ts_json_put(out, "\"call_%016" PRIx64 "_%d\"", response->id, index);
        }
        ts_json_put(out, ",\"type\":\"function\",\"function\":{\"name\":");
        ts_json_put_string(out, calls[i].name);
        ts_json_put(out, ",\"arguments\":");
        ts_json_put_string(out, calls[i].arguments);
        ts_json_put(out, "}}");
    }
    ts_json_put(out, "]");
}

static void put_message(const ts_openai_response *response, const ts_output_delta *delta, ts_json_writer *out) {
    (void)delta;
    const ts_reply_parts *found = response->reply;
    bool streams = response->request->form.streams;
    ts_json_put(out, "%s", streams ? ",\"delta\":{" : ",\"message\":{\"role\":\"assistant\",\"refusal\":null");
    if (found->reasoning.bytes > 0) {
        ts_openai_put_text_member(out, "reasoning_content", &found->reasoning);
    }
    if (found->content.bytes > 0 || (!streams && found->call_count == 0)) {
        ts_openai_put_text_member(out, "content", &found->content);
    } else if (!streams) {
        ts_json_put(out, ",\"content\":null");
    }
    if (found->calls.bytes > 0) {
        ts_json_put_comma(out);
        put_calls(response, found, out);
    }
    ts_json_put(out, "}");
}

static void put_logprobs(const ts_openai_response *response, const ts_output_delta *delta, ts_json_writer *out) {
    ts_logprobs_put_for_chat(out, response->model->tokenizer, delta);
}

static const ts_openai_shape SHAPE = {
    .id_prefix = "chatcmpl",
    .object = "chat.completion",
    .chunk_object = "chat.completion.chunk",
    .opening_choice =
        "{\"index\":0,\"delta\":{\"role\":\"assistant\",\"content\":\"\"},\"logprobs\":null,\"finish_reason\":null}",
    .bytes = sizeof(chat_response),
    .release = release,
    .digest = digest,
    .put_text = put_message,
    .put_logprobs = put_logprobs};

static ts_status open_response(const ts_text_model *model, const ts_http_request *request, uint64_t id,
                               void **response) {
    TS_TRY(ts_openai_open(&SHAPE, model, request, id, response));
    chat_response *self = *response;
    return ts_reply_create(model->tokenizer, request->form.in_reasoning, request->form.finds_calls, &self->parser);
}

const ts_http_api TS_OPENAI_CHAT = {"/v1/chat/completions", parse,           open_response,
                                    ts_openai_close,        ts_openai_write, ts_openai_write_error};
