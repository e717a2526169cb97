/* Tool calls that are one JSON object. Arguments keep the model's own spelling.
 *
 *     Hermes, and so Qwen3   <tool_call>{"name": "NAME", "arguments": {...}}</tool_call>
 *     Llama 3                {"name": "NAME", "parameters": {...}} as the whole answer, perhaps after <|python_tag|> */
#include "common/chat/call_format.h"
#include "common/chat/edit.h"
#include "common/formats/json_text.h"

#include <stdlib.h>

#define ORIGIN "a tool call"

enum {
    BEFORE_OBJECT,
    IN_HEAD,  /* no inner object has begun */
    IN_OTHER, /* One began that could not be streamed, so the call is read once it has ended. */
    IN_ARGUMENTS,
    AFTER_ARGUMENTS,
};

/* Takes the next byte, and keeps count of strings and brackets. */
static void scan(ts_call_reading *call) {
    char byte = call->text[call->at++];
    if (call->in_string) {
        call->in_string = call->escaped || byte != '"';
        call->escaped = !call->escaped && byte == '\\';
    } else {
        call->in_string = byte == '"';
        call->depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
    }
}

static const char *arguments_key(const json_t *object) {
    return json_object_get(object, "parameters") != NULL ? "parameters" : "arguments";
}

/* The offered tool that the object calls, or NULL; also if it has members that would be lost. */
static const char *tool_of(const ts_call_reading *call, const json_t *object) {
    const json_t *name = json_object_get(object, "name");
    size_t known = 1 + (json_object_get(object, arguments_key(object)) != NULL);
    known += ts_json_field_is(object, "type", "function");
    return json_is_string(name) && json_object_size(object) == known
               ? ts_tool_offer_find(call->offer, json_string_value(name), json_string_length(name))
               : NULL;
}

/* A fault in the text is no failure: *out is then NULL. */
static ts_status parse(const char *text, size_t bytes, json_t **out) {
    ts_status status = ts_json_parse_exact(text, bytes, ORIGIN, out);
    return status == TS_INVALID ? TS_OK : status;
}

/* An inner object has just begun. If the name came before it, it is the arguments, and they can stream. */
static ts_status read_head(ts_call_reading *call) {
    ts_buffer closed = {0};
    json_t *object = NULL;
    ts_status status = ts_buffer_append(&closed, call->text + call->mark, call->at - call->mark);
    status = status == TS_OK ? ts_buffer_append(&closed, "}}", 2) : status;
    status = status == TS_OK ? parse(closed.data, closed.bytes, &object) : status;
    call->name = tool_of(call, object);
    json_decref(object);
    ts_buffer_free(&closed);
    call->stage = call->name != NULL ? IN_ARGUMENTS : IN_OTHER;
    call->state = call->name != NULL ? TS_CALL_OPEN : TS_CALL_UNSURE;
    return status == TS_OK && call->name != NULL ? ts_buffer_append(&call->arguments, "{", 1) : status;
}

/* Arguments may be absent, or a string that holds their JSON. */
static ts_status take_members(ts_call_reading *call, const json_t *object) {
    const char *key = arguments_key(object);
    const json_t *arguments = json_object_get(object, key);
    const char *text = "{}";
    size_t bytes = strlen(text);
    if (json_string_length(arguments) > 0) {
        text = json_string_value(arguments);
        bytes = json_string_length(arguments);
    } else if (arguments != NULL && !json_is_null(arguments) && !json_is_string(arguments)) {
        text = ts_json_member_text(call->text + call->mark, call->at - call->mark, key, &bytes);
    }
    call->name = text != NULL && text[0] == '{' ? tool_of(call, object) : NULL;
    call->state = call->name != NULL ? TS_CALL_DONE : TS_CALL_REJECTED;
    return call->name != NULL ? ts_buffer_append(&call->arguments, text, bytes) : TS_OK;
}

static ts_status read_whole(ts_call_reading *call) {
    json_t *object;
    TS_TRY(parse(call->text + call->mark, call->at - call->mark, &object));
    ts_status status = take_members(call, object);
    json_decref(object);
    return status;
}

static ts_status take_byte(ts_call_reading *call) {
    char byte = call->text[call->at];
    bool was_in_string = call->in_string;
    if (call->stage == AFTER_ARGUMENTS && !isspace((unsigned char)byte)) {
        call->at += byte == '}';
        call->state = TS_CALL_DONE;
        return TS_OK;
    }
    scan(call);
    if (call->stage == BEFORE_OBJECT && !isspace((unsigned char)byte)) {
        call->stage = IN_HEAD;
        call->mark = call->at - 1;
        call->state = byte == '{' ? TS_CALL_UNSURE : TS_CALL_REJECTED;
    } else if (call->stage == IN_ARGUMENTS) {
        call->stage = call->depth > 1 ? IN_ARGUMENTS : AFTER_ARGUMENTS;
        return ts_buffer_append(&call->arguments, &byte, 1);
    } else if (call->stage == IN_HEAD && call->depth == 2 && byte == '{' && !was_in_string) {
        return read_head(call);
    } else if ((call->stage == IN_HEAD || call->stage == IN_OTHER) && call->depth == 0) {
        return read_whole(call);
    }
    return TS_OK;
}

static ts_status read_call(ts_call_reading *call) {
    while (call->state == TS_CALL_UNSURE || call->state == TS_CALL_OPEN) {
        if (call->at < call->bytes) {
            TS_TRY(take_byte(call));
        } else if (call->over) {
            call->state = call->state == TS_CALL_OPEN ? TS_CALL_DONE : TS_CALL_REJECTED;
        } else {
            break;
        }
    }
    return TS_OK;
}

static void put_object(ts_rule_writer *writer, ts_buffer *body, const char *name, const json_t *function,
                       const char *before, const char *key) {
    json_t *string = json_string_nocheck(name);
    char *quoted = json_dumps(string, JSON_ENCODE_ANY);
    json_t *head = quoted != NULL ? json_sprintf("%s{\"name\": %s, \"%s\": ", before, quoted, key) : NULL;
    writer->status = writer->status == TS_OK ? ts_json_made(head) : writer->status;
    ts_rule_put_text(writer, body, json_string_value(head), json_string_length(head));
    ts_rule_put_arguments(writer, body, function);
    ts_rule_put(writer, body, "\"}\"");
    json_decref(head);
    free(quoted);
    json_decref(string);
}

static void put_hermes_call(ts_rule_writer *writer, ts_buffer *body, const char *name, const json_t *function) {
    put_object(writer, body, name, function, "\n", "arguments");
    ts_rule_put(writer, body, "\"\\n\"");
}

static void put_llama_call(ts_rule_writer *writer, ts_buffer *body, const char *name, const json_t *function) {
    put_object(writer, body, name, function, "", "parameters");
}

const ts_call_format TS_HERMES_CALLS = {.sign = "<tool_call>\n{\"name\": \"f\"",
                                        .markers = {[TS_CALL_BEGIN] = "<tool_call>", [TS_CALL_END] = "</tool_call>"},
                                        .call_stop = "\n</tool_call>",
                                        .read = read_call,
                                        .put_call = put_hermes_call};

const ts_call_format TS_LLAMA_CALLS = {.sign = "{\"name\": \"f\", \"parameters\": ",
                                       .markers = {[TS_CALL_BEGIN] = "<|python_tag|>"},
                                       .is_bare = true,
                                       .read = read_call,
                                       .put_call = put_llama_call};
