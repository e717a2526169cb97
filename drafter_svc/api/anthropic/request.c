#include "drafter_svc/api/anthropic/request.h"

#include "drafter_svc/api/fields/conversation.h"
#include "drafter_svc/api/fields/messages.h"
#include "drafter_svc/api/fields/settings.h"
#include "drafter_svc/api/fields/unread.h"

#include <stdio.h>

static void add_assistant_block(ts_request_reader *reader, json_t *message, const json_t *block, const char *where) {
    if (ts_json_field_is(block, "type", "thinking")) {
        ts_message_add_reasoning(reader, message, ts_member(block, "thinking"), where);
    } else if (ts_json_field_is(block, "type", "tool_use")) {
        ts_message_add_call(reader, message, ts_member(block, "id"), ts_member(block, "name"),
                            ts_member(block, "input"), where);
    } else if (!ts_json_field_is(block, "type", "redacted_thinking")) { /* which only its own model can read */
        ts_message_add_part(reader, message, block, where);
    }
}

/* Templates have no place for is_error, so the text says it. */
static void add_result(ts_request_reader *reader, json_t *messages, const json_t *block, const char *where) {
    json_t *result = ts_messages_add_result(reader, messages, ts_member(block, "tool_use_id"), where);
    if (json_is_true(ts_member(block, "is_error"))) {
        ts_message_add_part(reader, result, ts_reader_own(reader, json_string("Error: ")), where);
    }
    ts_message_add_content(reader, result, ts_member(block, "content"), where);
}

/* Each tool's result is a message of its own. */
static void add_turn(ts_request_reader *reader, json_t *messages, const json_t *turn, const char *where) {
    const json_t *role = ts_member(turn, "role");
    const json_t *content = ts_member(turn, "content");
    bool is_assistant = ts_json_is_word(role, "assistant");
    if (!is_assistant && !ts_json_is_word(role, "user") && !ts_json_is_word(role, "system")) {
        ts_reader_refuse(reader, TS_INVALID, "%s.role must be user, assistant or system", where);
    }
    json_t *message = is_assistant ? ts_messages_assistant(reader, messages) : NULL;
    size_t count = json_is_array(content) ? json_array_size(content) : 1;
    for (size_t i = 0; i < count && ts_reader_is_sound(reader); i++) {
        const json_t *block = json_is_array(content) ? json_array_get(content, i) : content;
        if (is_assistant) {
            add_assistant_block(reader, message, block, where);
        } else if (ts_json_field_is(block, "type", "tool_result")) {
            add_result(reader, messages, block, where);
            message = NULL;
        } else {
            message = message != NULL ? message : ts_messages_add(reader, messages, json_string_value(role));
            ts_message_add_part(reader, message, block, where);
        }
    }
}

static void read_messages(ts_request_reader *reader, ts_conversation *chat) {
    json_t *messages = ts_reader_own(reader, json_array());
    const json_t *system = ts_reader_value(reader, "system");
    if (system != NULL && !ts_json_is_word(system, "") && (!json_is_array(system) || json_array_size(system) > 0)) {
        ts_message_add_content(reader, ts_messages_add(reader, messages, "system"), system, "system");
    }
    const json_t *turns = ts_reader_list(reader, "messages");
    for (size_t i = 0; i < json_array_size(turns) && ts_reader_is_sound(reader); i++) {
        char where[32];
        snprintf(where, sizeof where, "messages[%zu]", i);
        add_turn(reader, messages, json_array_get(turns, i), where);
    }
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    chat->messages = json_array_size(turns) > 0 ? messages : NULL;
    chat->continues = ts_json_field_is(last, "role", "assistant") && ts_member(last, "tool_calls") == NULL;
}

static const json_t *read_tools(ts_request_reader *reader) {
    const json_t *given = ts_reader_list(reader, "tools");
    json_t *tools = ts_reader_own(reader, json_array());
    for (size_t i = 0; i < json_array_size(given) && ts_reader_is_sound(reader); i++) {
        const json_t *tool = json_array_get(given, i);
        if (ts_member(tool, "type") != NULL && !ts_json_field_is(tool, "type", "custom")) {
            ts_reader_refuse(reader, TS_UNSUPPORTED, "tools[%zu].type is \"%.80s\"; only \"custom\" is supported", i,
                             ts_type_name(tool));
        } else if (json_array_size(ts_member(tool, "input_examples")) > 0) {
            ts_reader_refuse(reader, TS_UNSUPPORTED,
                             "tools[%zu].input_examples is not supported; put them in the description", i);
        }
        ts_tools_add(reader, tools, tool, "input_schema");
    }
    return tools;
}

static void read_tool_choice(ts_request_reader *reader, ts_conversation *chat) {
    ts_json_fields choice = ts_reader_object(reader, "tool_choice");
    chat->single_call = ts_json_bool_or(choice, "disable_parallel_tool_use", false);
    if (ts_json_field_is(choice.object, "type", "none")) {
        chat->choice = TS_TOOLS_NONE;
    } else if (ts_json_field_is(choice.object, "type", "any")) {
        chat->choice = TS_TOOLS_REQUIRED;
    } else if (ts_json_field_is(choice.object, "type", "tool")) {
        chat->choice = TS_TOOLS_REQUIRED;
        chat->allowed = ts_reader_own(reader, json_pack("[O]", choice.object));
        chat->single_call = true;
    } else if (choice.object != NULL && !ts_json_field_is(choice.object, "type", "auto")) {
        ts_reader_refuse(reader, TS_INVALID, "tool_choice.type must be auto, any, tool or none");
    }
}

static void read_output(ts_request_reader *reader, ts_conversation *chat) {
    const json_t *config = ts_reader_object(reader, "output_config").object;
    ts_take_effort(reader, ts_member(config, "effort"), chat);
    ts_take_format(reader, "output_config.format", ts_member(config, "format"), &chat->format);
    ts_refuse_other_members(reader, "output_config", (const char *[]){"effort", "format", NULL});
    ts_take_format(reader, "output_format", ts_reader_value(reader, "output_format"), &chat->format);
    ts_read_guides(reader, &chat->format);
}

/* On this code, Anthropic's clients go on without a thread. */
static void refuse_thread(ts_request_reader *reader) {
    if (ts_reader_value(reader, "thread") != NULL) {
        reader->request->code = "thread_unsupported_request";
        ts_reader_refuse(reader, TS_UNSUPPORTED,
                         "thread is not supported, since nothing is stored; send the whole conversation");
    }
}

void ts_anthropic_read(ts_request_reader *reader) {
    /* A client that has not asked for thinking expects its text in the first block. */
    ts_conversation chat = {.messages_key = "messages", .thinking = TS_THINKING_OFF};
    refuse_thread(reader);
    ts_read_settings(reader, "stop_sequences");
    ts_read_max_tokens(reader, "max_tokens");
    ts_read_thinking(reader, &chat);
    read_output(reader, &chat);
    read_tool_choice(reader, &chat);
    chat.tools = read_tools(reader);
    read_messages(reader, &chat);
    ts_add_conversation(reader, &chat);
}
