#include "common/chat/template.h"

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

/* Takes over `arguments`. */
static json_t *trial_with_call(json_t *arguments) {
    static const char ID[] = "123456789"; /* Mistral's templates insist on nine characters */
    json_t *call =
        json_pack("{sssss{ssso}}", "id", ID, "type", "function", "function", "name", "f", "arguments", arguments);
    return json_pack("{s[{ssss}{sssss[o]}{ssssss}]}", "messages", "role", "user", "content", "Hi", "role", "assistant",
                     "content", "", "tool_calls", call, "role", "tool", "tool_call_id", ID, "content", "Done");
}

static bool mentions(const json_t *source, const char *word) {
    return strstr(json_string_value(source), word) != NULL;
}

static ts_chat_habits learn_habits(const ts_chat_template *template, const json_t *source) {
    static const char ARGUMENTS[] = "{\"key\": \"trial_value\"}";
    /* Given the wrong form, a template fails, escapes a string's quotes, or prints an object as Python would. */
    trial_result string = try_out(template, trial_with_call(json_string(ARGUMENTS)), ARGUMENTS);
    trial_result object = try_out(template, trial_with_call(json_loads(ARGUMENTS, 0, NULL)), "trial_value");
    trial_result python = try_out(template, trial_with_call(json_loads(ARGUMENTS, 0, NULL)), "{'key': 'trial_value'}");
    return (ts_chat_habits){.ignores_tools = try_out(template, trial_with_tool(), "trial_tool") == LEFT_OUT,
                            .ignores_tool_calls = object == LEFT_OUT && string == LEFT_OUT,
                            .takes_argument_strings = string == SHOWN,
                            .takes_argument_objects = object == SHOWN && python != SHOWN,
                            .sorts_tools = mentions(source, "tool_declare"),
                            .wants_declarations = mentions(source, "tools_ts_str")};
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

ts_status ts_chat_template_render(const ts_chat_template *template, const ts_chat_request *request,
                                  ts_jinja_output *out) {
    *out = (ts_jinja_output){0};
    if (template->parsed == NULL) {
        return TS_FAIL(TS_UNSUPPORTED, "the model's chat template cannot be used: %s", template->fault);
    }
    json_t *variables = json_object();
    TS_TRY(ts_json_made(variables));
    ts_status status = ts_chat_variables(request, &template->habits, variables);
    if (status == TS_OK) {
        status = render(template, variables, out);
    }
    json_decref(variables);
    return status;
}
