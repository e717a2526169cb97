/* POST /v1/chat/completions: a conversation and its tools, and a message with reasoning and tool calls. */
#include "drafter_svc/api/apis.h"
#include "drafter_svc/api/fields/conversation.h"
#include "drafter_svc/api/openai/errors.h"
#include "drafter_svc/api/openai/logprobs.h"
#include "drafter_svc/api/openai/request.h"
#include "drafter_svc/api/openai/response.h"

static const ts_openai_shape SHAPE = {"chatcmpl", "chat.completion", "chat.completion.chunk"};

static void read_logprobs(ts_request_reader *reader) {
    ts_http_request *request = reader->request;
    request->form.has_logprobs = ts_reader_flag(reader, "logprobs", false);
    ts_openai_read_alternatives(reader, "top_logprobs");
    if (request->generate.sampling.top_logprobs > 0 && !request->form.has_logprobs) {
        ts_reader_refuse(reader, TS_INVALID, "top_logprobs needs logprobs to be true");
    }
}

static void read_request(ts_request_reader *reader) {
    ts_conversation chat = {.messages_key = "messages"};
    ts_openai_read(reader, 0, &chat.format);
    read_logprobs(reader);
    ts_read_thinking(reader, &chat);
    ts_take_effort(reader, ts_reader_value(reader, "reasoning_effort"), &chat);
    ts_read_tool_choice(reader, &chat);
    chat.tools = ts_reader_list(reader, "tools");
    chat.messages = ts_reader_value(reader, "messages");
    ts_add_conversation(reader, &chat);
}

/* A message has one text of each kind, however many parts the reply has. */
typedef struct news {
    ts_json_writer reasoning, content; /* plain text */
    ts_json_writer calls;              /* each after a comma */
} news;

static void put_call(const ts_reply_event *event, bool streams, ts_json_writer *out) {
    ts_json_put(out, ",{");
    if (streams) {
        ts_json_put(out, "\"index\":%d", event->part->call_index);
    }
    if (event->begins) {
        ts_json_put_string_member(out, "id", event->part->id);
        ts_json_put(out, ",\"type\":\"function\"");
    }
    ts_json_put(out, ",\"function\":{");
    if (event->begins) {
        ts_json_put_string_member(out, "name", event->part->name);
    }
    ts_json_put_text_member(out, "arguments", event->text, event->bytes);
    ts_json_put(out, "}}");
}

static news gather(ts_reply *reply, bool streams) {
    news found = {0};
    for (ts_reply_event event; ts_reply_next(reply, &event);) {
        ts_part_kind kind = event.part->kind;
        if (kind != TS_PART_CALL) {
            ts_json_put_bytes(kind == TS_PART_CONTENT ? &found.content : &found.reasoning, event.text, event.bytes);
        } else if (event.begins || event.bytes > 0) {
            put_call(&event, streams, &found.calls);
        }
    }
    return found;
}

static void put_message(const news *found, bool streams, ts_json_writer *out) {
    const ts_buffer *reasoning = &found->reasoning.text;
    const ts_buffer *content = &found->content.text;
    const ts_buffer *calls = &found->calls.text;
    ts_json_put(out, "%s", streams ? ",\"delta\":{" : ",\"message\":{\"role\":\"assistant\",\"refusal\":null");
    if (reasoning->bytes > 0) {
        ts_json_put_text_member(out, "reasoning_content", reasoning->data, reasoning->bytes);
    }
    if (content->bytes > 0 || (!streams && calls->bytes == 0)) {
        ts_json_put_text_member(out, "content", content->data, content->bytes);
    } else if (!streams) {
        ts_json_put(out, ",\"content\":null");
    }
    if (calls->bytes > 0) {
        ts_json_put_comma(out);
        ts_json_put(out, "\"tool_calls\":[");
        ts_json_put_bytes(out, (const char *)calls->data + 1, calls->bytes - 1);
        ts_json_put(out, "]");
    }
    ts_json_put(out, "}");
}

static void write_choice(ts_http_response *response, ts_http_choice *choice, ts_json_writer *out) {
    const ts_response_form *form = &response->request->form;
    if (form->streams && !choice->has_begun) {
        ts_openai_begin_choice(&SHAPE, response, choice, out);
        ts_json_put(out, ",\"delta\":{\"role\":\"assistant\",\"content\":\"\"}");
        ts_openai_end_choice(response, choice, false, out);
    }
    news found = gather(choice->reply, form->streams);
    bool has_text = found.reasoning.text.bytes + found.content.text.bytes + found.calls.text.bytes > 0;
    out->failed = out->failed || found.reasoning.failed || found.content.failed || found.calls.failed;
    if (has_text || ts_openai_shows_delta(response, choice)) {
        ts_openai_begin_choice(&SHAPE, response, choice, out);
        put_message(&found, form->streams, out);
        if (form->has_logprobs) {
            ts_logprobs_put_for_chat(out, response->tokenizer, &choice->delta);
        }
        ts_openai_end_choice(response, choice, true, out);
    }
    ts_buffer_free(&found.reasoning.text);
    ts_buffer_free(&found.content.text);
    ts_buffer_free(&found.calls.text);
}

static void finish(ts_http_response *response, ts_json_writer *out) {
    ts_openai_finish(&SHAPE, response, out);
}

const ts_http_api TS_OPENAI_CHAT = {"/v1/chat/completions", "a chat completion", read_request, write_choice, finish,
                                    ts_openai_write_error};
