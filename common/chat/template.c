#include "common/chat/template.h"

#include "common/chat/call_format.h"
#include "common/chat/call_ids.h"
#include "common/chat/edit.h"

#include <stdio.h>

typedef enum trial_result {
    REFUSED,
    LEFT_OUT,
    SHOWN,
} trial_result;

static ts_status render(const ts_chat_template *template, const json_t *variables, ts_jinja_output *out) {
    /* A role is one of a few fixed words, and some templates build a token around it: '<|' + role + '|>'. */
    ts_jinja_input input = {
        .own = template->defaults, .data = variables, .own_words = TS_CHAT_ROLES, .limits = TS_JINJA_LIMITS};
    ts_status status = ts_jinja_render(template->parsed, &input, out);
    return status == TS_OK ? TS_OK : TS_FAIL(status, "the chat template: %s", ts_error_message());
}

/* Takes over `variables`. */
static trial_result try_out(const ts_chat_template *template, json_t *variables, const char *sought) {
    ts_jinja_output output;
    ts_status status = render(template, variables, &output);
    bool shown = status == TS_OK && memmem(output.text, output.bytes, sought, strlen(sought)) != NULL;
    ts_jinja_output_free(&output);
    json_decref(variables);
    return shown ? SHOWN : status == TS_OK ? LEFT_OUT : REFUSED;
}

static json_t *trial_with_tool(void) {
    return json_pack("{s[{ssss}]s[{sss{sssss{sss{}}}}]}", "messages", "role", "user", "content", "Hi", "tools", "type",
                     "function", "function", "name", "trial_tool", "description", "A tool", "parameters", "type",
                     "object", "properties");
}

static json_t *trial_with_systems(int count) {
    json_t *messages = json_pack("[{ssss}]", "role", "user", "content", "Hi");
    for (int i = 0; i < count; i++) {
        json_array_insert_new(messages, 0, json_pack("{ssss}", "role", "system", "content", "trial_system"));
    }
    return json_pack("{so}", "messages", messages);
}

/* Takes over `arguments`. */
static json_t *trial_with_call(json_t *arguments, bool null_content) {
    static const char ID[] = "123456789"; /* Mistral's templates insist on nine characters */
    json_t *call =
        json_pack("{sssss{ssso}}", "id", ID, "type", "function", "function", "name", "f", "arguments", arguments);
    return json_pack("{s[{ssss}{ssss?s[o]}{ssssss}]}", "messages", "role", "user", "content", "Hi", "role", "assistant",
                     "content", null_content ? NULL : "", "tool_calls", call, "role", "tool", "tool_call_id", ID,
                     "content", "Done");
}

/* Takes over `variables`. */
static const ts_call_format *format_shown(const ts_chat_template *template, json_t *variables) {
    ts_jinja_output output;
    ts_status status = render(template, variables, &output);
    const ts_call_format *format = status == TS_OK ? ts_call_format_shown(output.text, output.bytes) : NULL;
    ts_jinja_output_free(&output);
    json_decref(variables);
    return format;
}

static bool mentions(const json_t *source, const char *word) {
    return strstr(json_string_value(source), word) != NULL;
}

static ts_chat_habits learn_calls(const ts_chat_template *template, bool null_content) {
    static const char ARGUMENTS[] = "{\"key\": \"trial_value\"}";
    json_t *as_string = trial_with_call(json_string(ARGUMENTS), null_content);
    json_t *as_object = trial_with_call(json_loads(ARGUMENTS, 0, NULL), null_content);
    /* Given the wrong form, a template fails, escapes a string's quotes, or prints an object as Python would. */
    trial_result string = try_out(template, json_incref(as_string), ARGUMENTS);
    trial_result object = try_out(template, json_incref(as_object), "trial_value");
    trial_result python = try_out(template, json_incref(as_object), "{'key': 'trial_value'}");
    trial_result json = try_out(template, json_incref(as_object), "{\"key\":");
    bool takes_objects = object == SHOWN && python != SHOWN;
    json_decref(takes_objects ? as_string : as_object);
    return (ts_chat_habits){.ignores_tool_calls = object == LEFT_OUT && string == LEFT_OUT,
                            .takes_argument_strings = string == SHOWN,
                            .takes_argument_objects = takes_objects,
                            .spells_arguments = takes_objects && json != SHOWN,
                            .wants_null_content = null_content,
                            .call_format = format_shown(template, takes_objects ? as_object : as_string)};
}

static ts_chat_habits learn_habits(const ts_chat_template *template, const json_t *source) {
    ts_chat_habits habits = learn_calls(template, false);
    if (habits.ignores_tool_calls) {
        ts_chat_habits with_null = learn_calls(template, true);
        habits = with_null.takes_argument_strings || with_null.takes_argument_objects ? with_null : habits;
    }
    habits.ignores_tools = try_out(template, trial_with_tool(), "trial_tool") == LEFT_OUT;
    habits.wants_one_system = try_out(template, trial_with_systems(1), "trial_system") == SHOWN &&
                              try_out(template, trial_with_systems(2), "trial_system") == REFUSED;
    habits.sorts_tools = mentions(source, "tool_declare");
    habits.wants_declarations = mentions(source, "tools_ts_str");
    return habits;
}

static ts_status load(const json_t *source, const json_t *tokens, ts_chat_template *out) {
    out->defaults = json_deep_copy(tokens);
    TS_TRY(ts_json_set(out->defaults, "add_generation_prompt", json_true()));
    TS_TRY(ts_json_set(out->defaults, "tools", json_null()));
    TS_TRY(ts_json_set(out->defaults, "documents", json_null()));
    TS_TRY(ts_jinja_parse(json_string_value(source), json_string_length(source), &out->parsed));
    out->habits = learn_habits(out, source);
    return TS_OK;
}

void ts_chat_template_open(const json_t *source, const json_t *tokens, ts_chat_template *out) {
    *out = (ts_chat_template){0};
    if (load(source, tokens, out) != TS_OK) {
        ts_chat_template_refuse(out);
    }
}

void ts_chat_template_refuse(ts_chat_template *template) {
    snprintf(template->fault, sizeof template->fault, "%s", ts_error_message());
}

void ts_chat_template_close(ts_chat_template *template) {
    ts_jinja_destroy(template->parsed);
    json_decref(template->defaults);
}

/* The mark is the last one, since only the template's own words follow it. */
static ts_status cut_at_continuation(ts_jinja_output *out) {
    size_t bytes = strlen(TS_CHAT_CONTINUATION);
    for (size_t end = out->bytes; end >= bytes; end--) {
        if (memcmp(out->text + end - bytes, TS_CHAT_CONTINUATION, bytes) == 0) {
            out->bytes = end - bytes;
            return TS_OK;
        }
    }
    ts_jinja_output_free(out);
    return TS_FAIL(TS_UNSUPPORTED, "the last message cannot be continued: this model's chat template leaves it out");
}

static ts_status render_request(const ts_chat_template *template, const ts_chat_request *request, json_t *variables,
                                ts_jinja_output *out, int *next_call_index) {
    TS_TRY(ts_chat_variables(request, &template->habits, variables));
    const ts_call_format *format = template->habits.call_format;
    if (format != NULL && format->numbers_calls) {
        TS_TRY(ts_chat_number_calls(json_object_get(variables, "messages"), next_call_index));
    }
    TS_TRY(render(template, variables, out));
    return ts_chat_continues(request) ? cut_at_continuation(out) : TS_OK;
}

ts_status ts_chat_template_render(const ts_chat_template *template, const ts_chat_request *request,
                                  ts_jinja_output *out, int *next_call_index) {
    *out = (ts_jinja_output){0};
    *next_call_index = 0;
    if (template->parsed == NULL) {
        return TS_FAIL(TS_UNSUPPORTED, "the model's chat template cannot be used: %s", template->fault);
    }
    json_t *variables = json_object();
    TS_TRY(ts_json_made(variables));
    ts_status status = render_request(template, request, variables, out, next_call_index);
    json_decref(variables);
    return status;
}
