#include "drafter_svc/api/openai/responses_request.h"

#include "drafter_svc/api/fields/conversation.h"
#include "drafter_svc/api/fields/messages.h"
#include "drafter_svc/api/fields/settings.h"
#include "drafter_svc/api/fields/unread.h"

#include <stdio.h>

enum {
    MAX_REPEATED_BYTES = 128 << 10 /* of one field, since it is held for as long as the request is open */
};

static void refuse_state(ts_request_reader *reader) {
    static const char *const KEYS[] = {"previous_response_id", "conversation", "prompt"};
    for (size_t i = 0; i < sizeof KEYS / sizeof *KEYS; i++) {
        if (ts_reader_value(reader, KEYS[i]) != NULL) {
            ts_reader_refuse(reader, TS_UNSUPPORTED,
                             "%s is not supported, since nothing is stored; send the whole conversation as input",
                             KEYS[i]);
        }
    }
}

static void add_message(ts_request_reader *reader, json_t *messages, const json_t *item, const char *where) {
    const json_t *role = ts_member(item, "role");
    if (!ts_json_is_word(role, "user") && !ts_json_is_word(role, "assistant") && !ts_json_is_word(role, "system") &&
        !ts_json_is_word(role, "developer")) {
        ts_reader_refuse(reader, TS_INVALID, "%s.role must be system, developer, user or assistant", where);
        return;
    }
    json_t *message = ts_json_is_word(role, "assistant") ? ts_messages_assistant(reader, messages)
                                                         : ts_messages_add(reader, messages, json_string_value(role));
    ts_message_add_content(reader, message, ts_member(item, "content"), where);
}

/* The assistant's items that follow one another are one message, as they were one reply. */
static void add_item(ts_request_reader *reader, json_t *messages, const json_t *item, const char *where) {
    if (ts_member(item, "type") == NULL || ts_json_field_is(item, "type", "message")) {
        add_message(reader, messages, item, where);
    } else if (ts_json_field_is(item, "type", "reasoning")) {
        const json_t *text = ts_member(item, json_array_size(ts_member(item, "content")) > 0 ? "content" : "summary");
        if (json_array_size(text) > 0) {
            ts_message_add_reasoning(reader, ts_messages_assistant(reader, messages), text, where);
        }
    } else if (ts_json_field_is(item, "type", "function_call")) {
        ts_message_add_call(reader, ts_messages_assistant(reader, messages), ts_member(item, "call_id"),
                            ts_member(item, "name"), ts_member(item, "arguments"), where);
    } else if (ts_json_field_is(item, "type", "function_call_output")) {
        json_t *result = ts_messages_add_result(reader, messages, ts_member(item, "call_id"), where);
        ts_message_add_content(reader, result, ts_member(item, "output"), where);
    } else {
        ts_reader_refuse(
            reader, TS_UNSUPPORTED,
            "%s.type is \"%.80s\"; only message, reasoning, function_call and function_call_output are supported",
            where, ts_type_name(item));
    }
}

static const json_t *read_input(ts_request_reader *reader) {
    json_t *messages = ts_reader_own(reader, json_array());
    const json_t *instructions = ts_reader_value(reader, "instructions");
    if (instructions != NULL && !ts_json_is_word(instructions, "")) {
        ts_message_add_content(reader, ts_messages_add(reader, messages, "system"), instructions, "instructions");
    }
    const json_t *input = ts_reader_value(reader, "input");
    if (input != NULL && !json_is_array(input)) {
        ts_message_add_content(reader, ts_messages_add(reader, messages, "user"), input, "input");
    }
    for (size_t i = 0; i < json_array_size(input) && ts_reader_is_sound(reader); i++) {
        char where[32];
        snprintf(where, sizeof where, "input[%zu]", i);
        add_item(reader, messages, json_array_get(input, i), where);
    }
    return messages;
}

static const json_t *read_tools(ts_request_reader *reader) {
    const json_t *given = ts_reader_list(reader, "tools");
    json_t *tools = ts_reader_own(reader, json_array());
    for (size_t i = 0; i < json_array_size(given) && ts_reader_is_sound(reader); i++) {
        const json_t *tool = json_array_get(given, i);
        if (!ts_json_field_is(tool, "type", "function")) {
            ts_reader_refuse(reader, TS_UNSUPPORTED, "tools[%zu].type is \"%.80s\"; only \"function\" is supported", i,
                             ts_type_name(tool));
        }
        ts_tools_add(reader, tools, tool, "parameters");
    }
    return tools;
}

static void read_text(ts_request_reader *reader, ts_answer_format *format) {
    const json_t *text = ts_reader_object(reader, "text").object;
    ts_take_format(reader, "text.format", ts_member(text, "format"), format);
    if (ts_member(text, "verbosity") != NULL && !ts_json_field_is(text, "verbosity", "medium")) {
        ts_reader_refuse(reader, TS_UNSUPPORTED, "text.verbosity is not supported; leave it out, or send \"medium\"");
    }
    ts_refuse_other_members(reader, "text", (const char *[]){"format", "verbosity", NULL});
    ts_read_guides(reader, format);
}

/* The reasoning comes whole, so there is nothing to summarise or encrypt. A prompt that would need truncating is
 * refused either way. */
static void read_options(ts_request_reader *reader, ts_conversation *chat) {
    ts_take_effort(reader, ts_member(ts_reader_object(reader, "reasoning").object, "effort"), chat);
    ts_refuse_other_members(reader, "reasoning", (const char *[]){"effort", "summary", "generate_summary", NULL});
    ts_refuse_other_members(reader, "stream_options", (const char *[]){"include_obfuscation", "include_usage", NULL});
    ts_reader_field(reader, "truncation");
    const json_t *included = ts_reader_list(reader, "include");
    for (size_t i = 0; i < json_array_size(included); i++) {
        if (ts_json_is_word(json_array_get(included, i), "message.output_text.logprobs")) {
            ts_reader_refuse(reader, TS_UNSUPPORTED, "include cannot give logprobs; a chat completion can");
        }
    }
}

static void repeat_fields(ts_request_reader *reader) {
    static const char *const FIELDS[][2] = {
        {"instructions", "null"},      {"tools", "[]"},
        {"tool_choice", "\"auto\""},   {"parallel_tool_calls", "true"},
        {"max_output_tokens", "null"}, {"metadata", "{}"},
        {"reasoning", "null"},         {"text", "{\"format\":{\"type\":\"text\"}}"}};
    const ts_sampling *sampling = &reader->request->generate.sampling;
    ts_json_writer *out = &reader->request->json;
    ts_json_put(out,
                "{\"object\":\"response\",\"store\":false,\"previous_response_id\":null,\"truncation\":\"disabled\"");
    ts_json_put(out, ",\"temperature\":%g,\"top_p\":%g", (double)sampling->temperature, (double)sampling->top_p);
    for (size_t i = 0; i < sizeof FIELDS / sizeof *FIELDS; i++) {
        const json_t *value = ts_json_get(reader->fields, FIELDS[i][0]);
        ts_json_put(out, ",\"%s\":", FIELDS[i][0]);
        if (value != NULL && json_dumpb(value, NULL, 0, JSON_ENCODE_ANY | JSON_COMPACT) <= MAX_REPEATED_BYTES) {
            ts_json_put_value(out, value);
        } else {
            ts_json_put(out, "%s", FIELDS[i][1]);
        }
    }
    if (out->failed) {
        ts_reader_refuse(reader, TS_EXHAUSTED, "out of memory");
    }
}

void ts_responses_read(ts_request_reader *reader) {
    ts_conversation chat = {.messages_key = "input"};
    refuse_state(reader);
    ts_read_settings(reader, "stop");
    ts_read_max_tokens(reader, "max_output_tokens");
    read_options(reader, &chat);
    read_text(reader, &chat.format);
    ts_read_tool_choice(reader, &chat);
    chat.tools = read_tools(reader);
    chat.messages = read_input(reader);
    ts_add_conversation(reader, &chat);
    if (ts_reader_is_sound(reader)) {
        repeat_fields(reader);
    }
}
