#include "drafter_svc/api/fields/messages.h"

enum {
    MAX_MESSAGES = 32768,
    MAX_TOOLS = 4096,
};

void ts_messages_check_count(ts_request_reader *reader, const json_t *messages) {
    if (json_array_size(messages) > MAX_MESSAGES) {
        ts_reader_refuse(reader, TS_INVALID, "the conversation exceeds the limit of %d messages", MAX_MESSAGES);
    }
}

void ts_tools_check_count(ts_request_reader *reader, const json_t *tools) {
    if (json_array_size(tools) > MAX_TOOLS) {
        ts_reader_refuse(reader, TS_INVALID, "tools exceeds the limit of %d", MAX_TOOLS);
    }
}

json_t *ts_messages_add(ts_request_reader *reader, json_t *messages, const char *role) {
    ts_messages_check_count(reader, messages);
    return ts_reader_push(reader, messages, json_pack("{ss s[]}", "role", role, "content"));
}

json_t *ts_messages_assistant(ts_request_reader *reader, json_t *messages) {
    json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    return ts_json_field_is(last, "role", "assistant") ? last : ts_messages_add(reader, messages, "assistant");
}

static json_t *text_of(ts_request_reader *reader, const json_t *part, const char *where) {
    static const char *const TYPES[][2] = {{"text", "text"},         {"input_text", "text"},
                                           {"output_text", "text"},  {"reasoning_text", "text"},
                                           {"summary_text", "text"}, {"refusal", "refusal"}};
    const json_t *text = part;
    for (size_t i = 0; i < sizeof TYPES / sizeof *TYPES; i++) {
        text = ts_json_field_is(part, "type", TYPES[i][0]) ? json_object_get(part, TYPES[i][1]) : text;
    }
    if (text == part && ts_type_name(part)[0] != '\0') {
        ts_reader_refuse(reader, TS_UNSUPPORTED, "%s has a part of the type \"%.80s\"; only text is supported", where,
                         ts_type_name(part));
    } else if (!json_is_string(text)) {
        ts_reader_refuse(reader, TS_INVALID, "%s must be a string, or a list of parts that have a type and text",
                         where);
    }
    return ts_reader_is_sound(reader) ? (json_t *)text : NULL;
}

void ts_message_add_part(ts_request_reader *reader, json_t *message, const json_t *part, const char *where) {
    ts_reader_push(reader, json_object_get(message, "content"), json_incref(text_of(reader, part, where)));
}

static size_t count_parts(const json_t *content) {
    return json_is_array(content) ? json_array_size(content) : content != NULL;
}

static const json_t *part_at(const json_t *content, size_t index) {
    return json_is_array(content) ? json_array_get(content, index) : content;
}

void ts_message_add_content(ts_request_reader *reader, json_t *message, const json_t *content, const char *where) {
    for (size_t i = 0; i < count_parts(content) && ts_reader_is_sound(reader); i++) {
        ts_message_add_part(reader, message, part_at(content, i), where);
    }
}

static json_t *list_in(ts_request_reader *reader, json_t *message, const char *key) {
    json_t *list = json_object_get(message, key);
    return list != NULL ? list : ts_reader_set(reader, message, key, json_array());
}

void ts_message_add_reasoning(ts_request_reader *reader, json_t *message, const json_t *content, const char *where) {
    for (size_t i = 0; i < count_parts(content) && ts_reader_is_sound(reader); i++) {
        json_t *text = text_of(reader, part_at(content, i), where);
        ts_reader_push(reader, list_in(reader, message, "reasoning_content"), json_incref(text));
    }
}

void ts_message_add_call(ts_request_reader *reader, json_t *message, const json_t *id, const json_t *name,
                         const json_t *arguments, const char *where) {
    if (!json_is_string(id) || !json_is_string(name) ||
        (arguments != NULL && !json_is_string(arguments) && !json_is_object(arguments))) {
        ts_reader_refuse(reader, TS_INVALID, "%s must have a call's id, name and arguments", where);
    }
    ts_reader_push(
        reader, list_in(reader, message, "tool_calls"),
        json_pack("{sO ss s{sO sO*}}", "id", id, "type", "function", "function", "name", name, "arguments", arguments));
}

json_t *ts_messages_add_result(ts_request_reader *reader, json_t *messages, const json_t *call_id, const char *where) {
    if (!json_is_string(call_id)) {
        ts_reader_refuse(reader, TS_INVALID, "%s must have the id of the call that it answers", where);
    }
    json_t *message = ts_messages_add(reader, messages, "tool");
    ts_reader_set(reader, message, "tool_call_id", json_incref((json_t *)call_id));
    return message;
}

void ts_tools_add(ts_request_reader *reader, json_t *tools, const json_t *tool, const char *schema_key) {
    ts_tools_check_count(reader, tools);
    json_t *strict = json_is_true(ts_member(tool, "strict")) ? json_true() : NULL;
    ts_reader_push(reader, tools,
                   json_pack("{ss s{sO* sO* sO* sO*}}", "type", "function", "function", "name", ts_member(tool, "name"),
                             "description", ts_member(tool, "description"), "parameters", ts_member(tool, schema_key),
                             "strict", strict));
}
