/* POST /v1/responses: each part of the reply is an item of the output. */
#include "drafter_svc/api/apis.h"
#include "drafter_svc/api/openai/errors.h"
#include "drafter_svc/api/openai/responses_request.h"

#include <inttypes.h>

typedef struct item_shape {
    const char *type, *id_prefix;
    const char *members;   /* those that never change */
    const char *part_type; /* of its one content part; NULL if it has none */
    const char *text_event, *text_key;
} item_shape;

static const item_shape ITEMS[] = {
    [TS_PART_REASONING] = {"reasoning", "rs", ",\"summary\":[]", "reasoning_text", "reasoning_text", "text"},
    [TS_PART_CONTENT] = {"message", "msg", ",\"role\":\"assistant\"", "output_text", "output_text", "text"},
    [TS_PART_CALL] = {"function_call", "fc", "", NULL, "function_call_arguments", "arguments"},
};

static void put_item_id(const ts_http_response *response, const ts_reply_part *part, size_t index,
                        ts_json_writer *out) {
    ts_json_put(out, "\"%s_%016" PRIx64 "_%zu\"", ITEMS[part->kind].id_prefix, response->id, index);
}

static void put_content_part(const ts_reply_part *part, bool is_done, ts_json_writer *out) {
    ts_json_put(out, "{\"type\":\"%s\"", ITEMS[part->kind].part_type);
    ts_json_put_text_member(out, "text", part->text.data, is_done ? part->text.bytes : 0);
    ts_json_put(out, "%s}", part->kind == TS_PART_CONTENT ? ",\"annotations\":[],\"logprobs\":[]" : "");
}

static const char *item_status(const ts_http_choice *choice, size_t index, bool is_done) {
    bool is_last = index + 1 == ts_reply_summarise(choice->reply).part_count;
    return !is_done ? "in_progress" : is_last && !choice->delta.finish.stopped ? "incomplete" : "completed";
}

static void put_item(const ts_http_response *response, size_t index, bool is_done, ts_json_writer *out) {
    const ts_reply_part *part = &ts_reply_summarise(response->choices[0].reply).parts[index];
    const item_shape *shape = &ITEMS[part->kind];
    ts_json_put(out, "{\"type\":\"%s\",\"status\":\"%s\"%s,\"id\":", shape->type,
                item_status(&response->choices[0], index, is_done), shape->members);
    put_item_id(response, part, index, out);
    if (part->kind == TS_PART_CALL) {
        ts_json_put_string_member(out, "call_id", part->id);
        ts_json_put_string_member(out, "name", part->name);
        ts_json_put_text_member(out, "arguments", part->text.data, is_done ? part->text.bytes : 0);
    } else {
        ts_json_put(out, ",\"content\":[");
        if (is_done) {
            put_content_part(part, true, out);
        }
        ts_json_put(out, "]");
    }
    ts_json_put(out, "}");
}

/* Leaves the object open, for the members that depend on how it ended. */
static void begin_response(const ts_http_response *response, const char *status, bool has_output, ts_json_writer *out) {
    const ts_buffer *start = &response->request->json.text;
    ts_json_put_bytes(out, start->data, start->bytes);
    ts_json_put(out, ",\"id\":\"resp_%016" PRIx64 "\",\"created_at\":%lld,\"status\":\"%s\"", response->id,
                response->created, status);
    ts_json_put_string_member(out, "model", response->request->model_name);
    ts_json_put(out, ",\"output\":[");
    for (size_t i = 0; has_output && i < ts_reply_summarise(response->choices[0].reply).part_count; i++) {
        ts_json_put_comma(out);
        put_item(response, i, true, out);
    }
    ts_json_put(out, "]");
}

/* The event's type is "response.SUBJECT" followed by `stage`. */
static void begin_event(ts_http_response *response, const char *subject, const char *stage, ts_json_writer *out) {
    ts_json_put(out, "event: response.%s%s\ndata: {\"type\":\"response.%s%s\",\"sequence_number\":%d", subject, stage,
                subject, stage, response->events++);
}

static void end_event(ts_json_writer *out) {
    ts_json_put(out, "}\n\n");
}

static void begin_part_event(ts_http_response *response, const ts_reply_event *event, const char *subject,
                             const char *stage, ts_json_writer *out) {
    begin_event(response, subject, stage, out);
    ts_json_put(out, ",\"output_index\":%zu%s,\"item_id\":", event->index,
                ITEMS[event->part->kind].part_type != NULL ? ",\"content_index\":0" : "");
    put_item_id(response, event->part, event->index, out);
}

static void put_item_event(ts_http_response *response, const ts_reply_event *event, bool is_done, ts_json_writer *out) {
    begin_event(response, "output_item", is_done ? ".done" : ".added", out);
    ts_json_put(out, ",\"output_index\":%zu,\"item\":", event->index);
    put_item(response, event->index, is_done, out);
    end_event(out);
}

static void put_content_event(ts_http_response *response, const ts_reply_event *event, bool is_done,
                              ts_json_writer *out) {
    if (ITEMS[event->part->kind].part_type != NULL) {
        begin_part_event(response, event, "content_part", is_done ? ".done" : ".added", out);
        ts_json_put(out, ",\"part\":");
        put_content_part(event->part, is_done, out);
        end_event(out);
    }
}

static void put_text_event(ts_http_response *response, const ts_reply_event *event, bool is_done, ts_json_writer *out) {
    const ts_reply_part *part = event->part;
    begin_part_event(response, event, ITEMS[part->kind].text_event, is_done ? ".done" : ".delta", out);
    if (is_done) {
        ts_json_put_text_member(out, ITEMS[part->kind].text_key, part->text.data, part->text.bytes);
    } else {
        ts_json_put_text_member(out, "delta", event->text, event->bytes);
    }
    if (part->kind == TS_PART_CONTENT) {
        ts_json_put(out, ",\"logprobs\":[]");
    } else if (part->kind == TS_PART_CALL && is_done) {
        ts_json_put_string_member(out, "name", part->name);
    }
    end_event(out);
}

static void put_opening(ts_http_response *response, const char *subject, ts_json_writer *out) {
    begin_event(response, subject, "", out);
    ts_json_put(out, ",\"response\":");
    begin_response(response, "in_progress", false, out);
    ts_json_put(out, ",\"error\":null,\"incomplete_details\":null,\"usage\":null}");
    end_event(out);
}

static void write_choice(ts_http_response *response, ts_http_choice *choice, ts_json_writer *out) {
    if (!response->request->form.streams) {
        return;
    }
    if (!choice->has_begun) {
        put_opening(response, "created", out);
        put_opening(response, "in_progress", out);
    }
    for (ts_reply_event event; ts_reply_next(choice->reply, &event);) {
        if (event.begins) {
            put_item_event(response, &event, false, out);
            put_content_event(response, &event, false, out);
        }
        if (event.bytes > 0) {
            put_text_event(response, &event, false, out);
        }
        if (event.ends) {
            put_text_event(response, &event, true, out);
            put_content_event(response, &event, true, out);
            put_item_event(response, &event, true, out);
        }
    }
}

static void put_usage(const ts_http_response *response, ts_json_writer *out) {
    ts_http_usage usage = ts_http_response_usage(response);
    ts_json_put(out, ",\"usage\":{\"input_tokens\":%zu,\"output_tokens\":%zu,\"total_tokens\":%zu", usage.prompt_tokens,
                usage.completion_tokens, usage.prompt_tokens + usage.completion_tokens);
    ts_json_put(out, ",\"input_tokens_details\":{\"cached_tokens\":%zu,\"cache_write_tokens\":0}", usage.cached_tokens);
    ts_json_put(out, ",\"output_tokens_details\":{\"reasoning_tokens\":%zu}}", usage.reasoning_tokens);
}

static void finish(ts_http_response *response, ts_json_writer *out) {
    bool streams = response->request->form.streams;
    bool stopped = response->choices[0].delta.finish.stopped;
    const char *status = stopped ? "completed" : "incomplete";
    if (streams) {
        begin_event(response, status, "", out);
        ts_json_put(out, ",\"response\":");
    }
    begin_response(response, status, true, out);
    ts_json_put(out, ",\"error\":null,\"incomplete_details\":%s",
                stopped ? "null" : "{\"reason\":\"max_output_tokens\"}");
    put_usage(response, out);
    ts_json_put(out, "}");
    if (streams) {
        end_event(out);
    }
}

static void write_error(ts_http_response *stream, ts_http_error error, ts_json_writer *out) {
    if (stream == NULL) {
        ts_openai_write_error(NULL, error, out);
        return;
    }
    begin_event(stream, "failed", "", out);
    ts_json_put(out, ",\"response\":");
    begin_response(stream, "failed", true, out);
    ts_json_put(out, ",\"incomplete_details\":null,\"usage\":null,\"error\":{\"code\":\"server_error\"");
    ts_json_put_error_message(out);
    ts_json_put(out, "}}");
    end_event(out);
}

const ts_http_api TS_OPENAI_RESPONSES = {"/v1/responses", "a response", ts_responses_read,
                                         write_choice,    finish,       write_error};
