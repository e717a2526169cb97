/* POST /v1/messages, in which each part of the reply is a block of content, and its count of tokens. */
#include "common/formats/json_text.h"
#include "drafter_svc/api/anthropic/request.h"
#include "drafter_svc/api/apis.h"

#include <inttypes.h>
#include <microhttpd.h>

static const struct {
    const char *type, *delta_type, *delta_key;
} BLOCKS[] = {
    [TS_PART_REASONING] = {"thinking", "thinking_delta", "thinking"},
    [TS_PART_CONTENT] = {"text", "text_delta", "text"},
    [TS_PART_CALL] = {"tool_use", "input_json_delta", "partial_json"},
};

/* Nothing checks it, but some clients send back only thinking that has one. */
static void put_signature(const ts_http_response *response, ts_json_writer *out) {
    ts_json_put(out, ",\"signature\":\"%016" PRIx64 "\"", response->id);
}

/* It has to be an object. Arguments that are not go inside one that no tool will take for its own. */
static void put_input(const ts_buffer *arguments, ts_json_writer *out) {
    json_t *parsed;
    if (ts_json_parse_exact(arguments->data, arguments->bytes, "a tool call", &parsed) == TS_OK) {
        ts_json_put_bytes(out, arguments->data, arguments->bytes);
    } else {
        ts_json_put(out, "{");
        ts_json_put_text_member(out, "INVALID_JSON", arguments->data, arguments->bytes);
        ts_json_put(out, "}");
    }
    json_decref(parsed);
}

/* In a stream, a block starts empty. */
static void put_block(const ts_http_response *response, const ts_reply_part *part, ts_json_writer *out) {
    bool streams = response->request->form.streams;
    ts_json_put(out, "{\"type\":\"%s\"", BLOCKS[part->kind].type);
    if (part->kind == TS_PART_CALL) {
        ts_json_put_string_member(out, "id", part->id);
        ts_json_put_string_member(out, "name", part->name);
        ts_json_put(out, ",\"input\":%s", streams ? "{}" : "");
        if (!streams) {
            put_input(&part->text, out);
        }
    } else {
        ts_json_put_text_member(out, BLOCKS[part->kind].type, part->text.data, streams ? 0 : part->text.bytes);
    }
    if (part->kind == TS_PART_REASONING && streams) {
        ts_json_put(out, ",\"signature\":\"\"");
    } else if (part->kind == TS_PART_REASONING) {
        put_signature(response, out);
    }
    ts_json_put(out, "}");
}

/* Here the input's tokens leave out those that were cached. */
static void put_usage(const ts_http_response *response, ts_json_writer *out) {
    ts_http_usage usage = ts_http_response_usage(response);
    ts_json_put(out, ",\"usage\":{\"input_tokens\":%zu,\"cache_read_input_tokens\":%zu",
                usage.prompt_tokens - usage.cached_tokens, usage.cached_tokens);
    ts_json_put(out, ",\"cache_creation_input_tokens\":0,\"output_tokens\":%zu}", usage.completion_tokens);
}

static void put_stop(const ts_http_response *response, ts_json_writer *out) {
    const ts_http_choice *choice = &response->choices[0];
    ts_output_finish finish = choice->delta.finish;
    bool is_given = finish.stop_string > 0 && finish.stop_string <= response->request->given_stops;
    const char *reason = ts_http_choice_has_calls(choice) ? "tool_use" : is_given ? "stop_sequence" : "end_turn";
    ts_json_put_string_member(out, "stop_reason", finish.stopped ? reason : "max_tokens");
    if (is_given) {
        ts_rpc_text stop = response->request->generate.stops[finish.stop_string - 1];
        ts_json_put_text_member(out, "stop_sequence", stop.data, stop.bytes);
    } else {
        ts_json_put(out, ",\"stop_sequence\":null");
    }
}

/* Up to the start of its content. */
static void begin_message(const ts_http_response *response, ts_json_writer *out) {
    ts_json_put(out, "{\"id\":\"msg_%016" PRIx64 "\",\"type\":\"message\",\"role\":\"assistant\"", response->id);
    ts_json_put_string_member(out, "model", response->request->model_name);
    put_usage(response, out);
    ts_json_put(out, ",\"content\":[");
}

static void begin_event(const char *type, ts_json_writer *out) {
    ts_json_put(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

static void begin_delta(const ts_reply_event *event, const char *type, ts_json_writer *out) {
    begin_event("content_block_delta", out);
    ts_json_put(out, ",\"index\":%zu,\"delta\":{\"type\":\"%s\"", event->index, type);
}

static void put_events(const ts_http_response *response, const ts_reply_event *event, ts_json_writer *out) {
    ts_part_kind kind = event->part->kind;
    if (event->begins) {
        begin_event("content_block_start", out);
        ts_json_put(out, ",\"index\":%zu,\"content_block\":", event->index);
        put_block(response, event->part, out);
        ts_json_put(out, "}\n\n");
    }
    if (event->bytes > 0) {
        begin_delta(event, BLOCKS[kind].delta_type, out);
        ts_json_put_text_member(out, BLOCKS[kind].delta_key, event->text, event->bytes);
        ts_json_put(out, "}}\n\n");
    }
    if (event->ends && kind == TS_PART_REASONING) {
        begin_delta(event, "signature_delta", out);
        put_signature(response, out);
        ts_json_put(out, "}}\n\n");
    }
    if (event->ends) {
        begin_event("content_block_stop", out);
        ts_json_put(out, ",\"index\":%zu}\n\n", event->index);
    }
}

static void write_choice(ts_http_response *response, ts_http_choice *choice, ts_json_writer *out) {
    bool streams = response->request->form.streams;
    if (!streams) {
        begin_message(response, out);
    } else if (!choice->has_begun) {
        begin_event("message_start", out);
        ts_json_put(out, ",\"message\":");
        begin_message(response, out);
        ts_json_put(out, "],\"stop_reason\":null,\"stop_sequence\":null}}\n\n");
    }
    for (ts_reply_event event; ts_reply_next(choice->reply, &event);) {
        if (streams) {
            put_events(response, &event, out);
        } else {
            ts_json_put_comma(out);
            put_block(response, event.part, out);
        }
    }
}

static void finish(ts_http_response *response, ts_json_writer *out) {
    if (!response->request->form.streams) {
        ts_json_put(out, "]");
        put_stop(response, out);
        ts_json_put(out, "}");
        return;
    }
    begin_event("message_delta", out);
    put_usage(response, out);
    ts_json_put(out, ",\"delta\":{");
    put_stop(response, out);
    ts_json_put(out, "}}\n\n");
    begin_event("message_stop", out);
    ts_json_put(out, "}\n\n");
}

static const char *type_of(unsigned status) {
    switch (status) {
    case MHD_HTTP_UNAUTHORIZED:
        return "authentication_error";
    case MHD_HTTP_NOT_FOUND:
        return "not_found_error";
    case MHD_HTTP_CONTENT_TOO_LARGE:
        return "request_too_large";
    case MHD_HTTP_TOO_MANY_REQUESTS:
        return "rate_limit_error";
    case MHD_HTTP_SERVICE_UNAVAILABLE:
        return "overloaded_error";
    default:
        return status < MHD_HTTP_INTERNAL_SERVER_ERROR ? "invalid_request_error" : "api_error";
    }
}

static void write_error(ts_http_response *stream, ts_http_error error, ts_json_writer *out) {
    ts_json_put(out, "%s{\"type\":\"error\",\"error\":{\"type\":\"%s\"", stream != NULL ? "event: error\ndata: " : "",
                type_of(error.status));
    ts_json_put_error_message(out);
    if (error.code != NULL) {
        ts_json_put(out, ",\"details\":{\"error_code\":\"%s\"}", error.code);
    }
    ts_json_put(out, "}}%s", stream != NULL ? "\n\n" : "");
}

static void count_tokens(ts_request_reader *reader) {
    ts_anthropic_read(reader);
    if (ts_reader_is_sound(reader)) {
        ts_json_put(&reader->request->json, "{\"input_tokens\":%zu}",
                    ts_http_request_prompt(reader->request, 0)->count);
    }
}

const ts_http_api TS_ANTHROPIC_MESSAGES = {"/v1/messages", "a message", ts_anthropic_read,
                                           write_choice,   finish,      write_error};
const ts_http_api TS_ANTHROPIC_COUNT_TOKENS = {"/v1/messages/count_tokens", "a message", count_tokens,
                                               .write_error = write_error};
