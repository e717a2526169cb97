#include "drafter_svc/api/fields/conversation.h"

#include "common/chat/call_format.h"
#include "drafter_svc/api/fields/messages.h"
#include "drafter_svc/api/fields/prompts.h"
#include "drafter_svc/api/fields/unread.h"

/* A chat completion wraps what the Responses API leaves flat: {"type": KEY, KEY: {...}}. */
static const json_t *unwrap(const json_t *value, const char *key) {
    return ts_member(value, key) != NULL ? ts_member(value, key) : value;
}

void ts_read_tool_choice(ts_request_reader *reader, ts_conversation *chat) {
    chat->single_call = !ts_reader_flag(reader, "parallel_tool_calls", true);
    const json_t *choice = ts_reader_value(reader, "tool_choice");
    const json_t *subset = unwrap(choice, "allowed_tools");
    if (choice == NULL || ts_json_is_word(choice, "auto") || ts_json_is_word(choice, "none")) {
        chat->choice = ts_json_is_word(choice, "none") ? TS_TOOLS_NONE : TS_TOOLS_AUTO;
    } else if (ts_json_is_word(choice, "required") || ts_json_is_word(choice, "any")) {
        chat->choice = TS_TOOLS_REQUIRED;
    } else if (ts_json_field_is(choice, "type", "function")) {
        chat->choice = TS_TOOLS_REQUIRED;
        chat->allowed = ts_reader_own(reader, json_pack("[O]", choice));
        chat->single_call = true;
    } else if (ts_json_field_is(choice, "type", "allowed_tools") && json_is_array(ts_member(subset, "tools"))) {
        chat->choice = ts_json_field_is(subset, "mode", "required") ? TS_TOOLS_REQUIRED : TS_TOOLS_AUTO;
        chat->allowed = ts_member(subset, "tools");
    } else {
        ts_reader_refuse(reader, TS_UNSUPPORTED,
                         "tool_choice must be \"auto\", \"none\", \"required\", a function, or allowed_tools");
    }
}

void ts_read_thinking(ts_request_reader *reader, ts_conversation *chat) {
    const json_t *thinking = ts_reader_object(reader, "thinking").object;
    if (ts_json_field_is(thinking, "type", "disabled")) {
        chat->thinking = TS_THINKING_OFF;
    } else if (ts_json_field_is(thinking, "type", "enabled") || ts_json_field_is(thinking, "type", "adaptive")) {
        chat->thinking = TS_THINKING_ON;
    } else if (thinking != NULL) {
        ts_reader_refuse(reader, TS_UNSUPPORTED, "thinking.type must be \"enabled\", \"adaptive\" or \"disabled\"");
    }
    ts_refuse_other_members(reader, "thinking", (const char *[]){"type", "budget_tokens", "display", NULL});
}

void ts_take_effort(ts_request_reader *reader, const json_t *effort, ts_conversation *chat) {
    static const char *const LEVELS[] = {"none", "minimal", "low", "medium", "high", "xhigh", "max"};
    for (size_t i = 0; i < sizeof LEVELS / sizeof *LEVELS; i++) {
        if (ts_json_is_word(effort, LEVELS[i])) {
            chat->effort = effort;
            ts_thinking implied = i == 0 ? TS_THINKING_OFF : TS_THINKING_ON;
            chat->thinking = chat->thinking == TS_THINKING_UNSAID ? implied : chat->thinking;
            return;
        }
    }
    if (effort != NULL) {
        ts_reader_refuse(reader, TS_INVALID,
                         "%s must give the effort as none, minimal, low, medium, high, xhigh or max",
                         reader->request->param);
    }
}

static void set_unless_given(ts_request_reader *reader, json_t *variables, const char *key, const json_t *value) {
    if (value != NULL && ts_member(variables, key) == NULL) {
        ts_reader_set(reader, variables, key, json_incref((json_t *)value));
    }
}

/* Qwen's templates call the switch enable_thinking, and Kimi's and DeepSeek's call it thinking. Either sets both. */
static const json_t *read_variables(ts_request_reader *reader, const ts_conversation *chat) {
    static const char *const SWITCHES[] = {"enable_thinking", "thinking"};
    const json_t *given = ts_reader_object(reader, "chat_template_kwargs").object;
    json_t *variables = ts_reader_own(reader, given != NULL ? json_copy((json_t *)given) : json_object());
    const json_t *thinks = chat->thinking != TS_THINKING_UNSAID ? json_boolean(chat->thinking == TS_THINKING_ON) : NULL;
    for (size_t i = 0; i < 2; i++) {
        thinks = json_is_boolean(ts_member(given, SWITCHES[i])) ? ts_member(given, SWITCHES[i]) : thinks;
    }
    for (size_t i = 0; i < 2; i++) {
        set_unless_given(reader, variables, SWITCHES[i], thinks);
    }
    set_unless_given(reader, variables, "reasoning_effort", chat->effort);
    if (!ts_reader_flag(reader, "add_generation_prompt", true)) {
        set_unless_given(reader, variables, "add_generation_prompt", json_false());
    }
    return variables;
}

static const char *name_of(const json_t *tool) {
    const char *name = json_string_value(json_object_get(unwrap(tool, "function"), "name"));
    return name != NULL ? name : "";
}

/* Gives an object from each tool's name to its function. */
static json_t *index_tools(ts_request_reader *reader, const json_t *tools) {
    json_t *functions = ts_reader_own(reader, json_object());
    for (size_t i = 0; i < json_array_size(tools) && ts_reader_is_sound(reader); i++) {
        const json_t *tool = json_array_get(tools, i);
        json_t *function = ts_member(tool, "function");
        if (ts_member(tool, "type") != NULL && !ts_json_field_is(tool, "type", "function")) {
            ts_reader_refuse(reader, TS_UNSUPPORTED, "tools[%zu].type is \"%.80s\"; only \"function\" is supported", i,
                             ts_type_name(tool));
        } else if (function == NULL || name_of(tool)[0] == '\0') {
            ts_reader_refuse(reader, TS_INVALID, "tools[%zu] must have a function with a name", i);
        }
        ts_reader_set(reader, functions, name_of(tool), json_incref(function));
    }
    return functions;
}

static json_t *choose_tools(ts_request_reader *reader, const ts_conversation *chat, json_t *functions) {
    ts_reader_field(reader, "tool_choice");
    json_t *chosen = chat->allowed != NULL ? ts_reader_own(reader, json_object()) : functions;
    for (size_t i = 0; i < json_array_size(chat->allowed) && ts_reader_is_sound(reader); i++) {
        const char *name = name_of(json_array_get(chat->allowed, i));
        if (json_object_get(functions, name) == NULL) {
            ts_reader_refuse(reader, TS_INVALID, "tool_choice names \"%.80s\", which is not among the tools", name);
        }
        ts_reader_set(reader, chosen, name, json_incref(json_object_get(functions, name)));
    }
    if (json_object_size(chosen) == 0 && (chat->choice == TS_TOOLS_REQUIRED || chat->allowed != NULL)) {
        ts_reader_refuse(reader, TS_INVALID, "tool_choice asks for a tool, and there is none");
    }
    return chosen;
}

static void offer_tools(ts_request_reader *reader, const ts_conversation *chat, json_t *functions) {
    ts_tool_offer *offer = &reader->request->offer;
    ts_reader_field(reader, "tools");
    offer->format = ts_chat_call_format(reader->model->chat);
    offer->single = chat->single_call;
    if (offer->format == NULL) {
        ts_reader_refuse(
            reader, TS_UNSUPPORTED,
            "tools is not supported for this model: only calls in the forms of Kimi, Qwen and Llama can be read");
    }
    const char *name;
    json_t *function;
    json_object_foreach(functions, name, function) {
        if (ts_reader_is_sound(reader)) {
            ts_reader_note(reader, ts_tool_offer_add(offer, function));
        }
    }
}

void ts_add_conversation(ts_request_reader *reader, const ts_conversation *chat) {
    ts_reader_field(reader, chat->messages_key);
    if (ts_reader_is_sound(reader)) {
        ts_reader_note(reader, ts_prompt_require_chat(reader->model));
    }
    if (json_array_size(chat->messages) == 0) {
        ts_reader_refuse(reader, TS_INVALID, "%s must be a list of at least one message", chat->messages_key);
    }
    ts_messages_check_count(reader, chat->messages);
    ts_chat_request request = {.messages = chat->messages,
                               .tools = chat->choice != TS_TOOLS_NONE ? chat->tools : NULL,
                               .variables = read_variables(reader, chat),
                               .usage = reader->usage};
    request.continues = ts_reader_flag(reader, "continue_final_message", chat->continues);
    ts_reader_field(reader, "tools");
    ts_tools_check_count(reader, request.tools);
    json_t *functions = choose_tools(reader, chat, index_tools(reader, request.tools));
    if (ts_reader_is_sound(reader) && json_object_size(functions) > 0) {
        offer_tools(reader, chat, functions);
    }
    ts_refuse_unread(reader);
    ts_reader_field(reader, chat->messages_key);
    ts_add_prompt(reader, (ts_prompt_source){.chat = &request});
    ts_constrain(reader,
                 &(ts_constraint){.format = chat->format,
                                  .functions = functions,
                                  .requires_call = chat->choice == TS_TOOLS_REQUIRED,
                                  .narrows_tools = chat->allowed != NULL,
                                  .continues = ts_chat_continues(&request),
                                  .may_think = !json_is_false(ts_member(request.variables, "enable_thinking"))});
}
