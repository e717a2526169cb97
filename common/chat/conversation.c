#include "common/chat/conversation.h"

#include "common/chat/edit.h"
#include "common/chat/kimi_tools.h"
#include "common/jinja/jinja.h"

const char *const TS_CHAT_ROLES[] = {"system", "user", "assistant", "tool", NULL};

/* Each function below mends an object of our own. Its errors start with the name of the field at fault. */
typedef ts_status (*mender)(json_t *object, const ts_chat_habits *habits);

static bool is_absent(const json_t *value) {
    return value == NULL || json_is_null(value);
}

/* Templates ask `'tool_calls' in message`, so a field that is null must not be there at all. */
static ts_status copy_fields(const json_t *from, json_t *to) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)from, key, value) {
        TS_TRY(json_is_null(value) ? TS_OK : ts_json_set(to, key, json_incref(value)));
    }
    return TS_OK;
}

/* Sets parent[key] to mended copies of the objects in `given`. An empty list is left out. */
static ts_status mend_list(json_t *parent, const char *key, const json_t *given, mender mend,
                           const ts_chat_habits *habits) {
    if (!is_absent(given) && !json_is_array(given)) {
        return TS_FAIL(TS_INVALID, "%s must be a list", key);
    }
    json_t *list = json_array();
    ts_status status = ts_json_made(list);
    for (size_t i = 0; status == TS_OK && i < json_array_size(given); i++) {
        json_t *copy = json_object();
        status = ts_json_push(list, copy);
        if (status == TS_OK && !json_is_object(json_array_get(given, i))) {
            status = TS_FAIL(TS_INVALID, "%s[%zu] must be an object", key, i);
        } else if (status == TS_OK) {
            status = copy_fields(json_array_get(given, i), copy);
            status = status == TS_OK ? mend(copy, habits) : status;
            status = status == TS_OK ? TS_OK : TS_FAIL(status, "%s[%zu].%s", key, i, ts_error_message());
        }
    }
    if (status == TS_OK && json_array_size(list) > 0) {
        return ts_json_set(parent, key, list);
    }
    json_decref(list);
    json_object_del(parent, key);
    return status;
}

/* For a tool and for a call of one. */
static ts_status mend_function(json_t *owner, const ts_chat_habits *habits) {
    (void)habits;
    if (json_object_get(owner, "type") == NULL) {
        TS_TRY(ts_json_set(owner, "type", json_string("function")));
    }
    if (!ts_json_field_is(owner, "type", "function")) {
        return TS_FAIL(TS_UNSUPPORTED, "type: only \"function\" is supported");
    }
    const json_t *given = json_object_get(owner, "function");
    if (!json_is_string(json_object_get(given, "name"))) {
        return TS_FAIL(TS_INVALID, "function.name must be a string");
    }
    json_t *copy = json_object();
    ts_status status = copy_fields(given, copy);
    ts_status stored = ts_json_set(owner, "function", copy);
    return status != TS_OK ? status : stored;
}

static ts_status put_text(json_t *object, const char *key, ts_buffer *text, ts_status status) {
    if (status == TS_OK) {
        status = ts_json_set(object, key, json_stringn(text->bytes > 0 ? text->data : "", text->bytes));
    }
    ts_buffer_free(text);
    return status;
}

/* Arguments change their form only if the template needs that: a string is what the model itself wrote. */
static ts_status mend_call(json_t *call, const ts_chat_habits *habits) {
    TS_TRY(mend_function(call, habits));
    json_t *function = json_object_get(call, "function");
    const json_t *arguments = json_object_get(function, "arguments");
    if (arguments == NULL || ts_json_is_word(arguments, "")) {
        TS_TRY(ts_json_set(function, "arguments", json_object()));
        arguments = json_object_get(function, "arguments");
    }
    if (json_is_string(arguments) && !habits->takes_argument_strings) {
        json_t *parsed = json_loadb(json_string_value(arguments), json_string_length(arguments), JSON_ALLOW_NUL, NULL);
        return parsed != NULL ? ts_json_set(function, "arguments", parsed)
                              : TS_FAIL(TS_INVALID, "function.arguments must be valid JSON for this model's template");
    }
    if (json_is_object(arguments) && habits->takes_argument_strings && !habits->takes_argument_objects) {
        ts_buffer text = {0};
        return put_text(function, "arguments", &text, ts_jinja_write_json(arguments, &text));
    }
    return json_is_string(arguments) || json_is_object(arguments)
               ? TS_OK
               : TS_FAIL(TS_INVALID, "function.arguments must be a string or an object");
}

static ts_status append_part(const json_t *part, size_t index, ts_buffer *text) {
    const char *type = json_string_value(json_object_get(part, "type"));
    if (type != NULL && strcmp(type, "text") != 0 && strcmp(type, "refusal") != 0) {
        bool is_quotable = strlen(type) < 32 && type[strspn(type, "abcdefghijklmnopqrstuvwxyz_")] == '\0';
        return TS_FAIL(TS_UNSUPPORTED, "content[%zu]: the type %s is not supported, only text", index,
                       is_quotable ? type : "of this part");
    }
    const char *key = type != NULL ? type : "text";
    const json_t *piece = json_is_string(part) ? part : json_object_get(part, key);
    if (!json_is_string(piece)) {
        return TS_FAIL(TS_INVALID, "content[%zu].%s must be a string", index, key);
    }
    return ts_buffer_append(text, json_string_value(piece), json_string_length(piece));
}

static ts_status mend_content(json_t *message) {
    const json_t *content = json_object_get(message, "content");
    if (json_is_string(content)) {
        return TS_OK;
    }
    if (content != NULL && !json_is_array(content)) {
        return TS_FAIL(TS_INVALID, "content must be a string, a list of parts or null");
    }
    ts_buffer text = {0};
    ts_status status = TS_OK;
    for (size_t i = 0; status == TS_OK && i < json_array_size(content); i++) {
        status = append_part(json_array_get(content, i), i, &text);
    }
    return put_text(message, "content", &text, status);
}

/* Most templates drop a message with a role that they do not know. */
static ts_status mend_role(json_t *message) {
    if (ts_json_field_is(message, "role", "developer")) {
        return ts_json_set(message, "role", json_string("system"));
    }
    for (const char *const *role = TS_CHAT_ROLES; *role != NULL; role++) {
        if (ts_json_field_is(message, "role", *role)) {
            return TS_OK;
        }
    }
    return TS_FAIL(TS_INVALID, "role must be system, developer, user, assistant or tool");
}

static ts_status mend_message(json_t *message, const ts_chat_habits *habits) {
    TS_TRY(mend_role(message));
    TS_TRY(mend_content(message));
    json_t *reasoning = json_object_get(message, "reasoning");
    if (json_is_string(reasoning) && json_object_get(message, "reasoning_content") == NULL) {
        TS_TRY(ts_json_set(message, "reasoning_content", json_incref(reasoning)));
    }
    const json_t *calls = json_object_get(message, "tool_calls");
    if (json_array_size(calls) > 0 && habits->ignores_tool_calls) {
        return TS_FAIL(TS_UNSUPPORTED, "tool_calls: this model's chat template has no place for them");
    }
    return mend_list(message, "tool_calls", calls, mend_call, habits);
}

static ts_status add_tools(const json_t *given, const ts_chat_habits *habits, json_t *variables) {
    TS_TRY(mend_list(variables, "tools", given, mend_function, habits));
    if (json_object_get(variables, "tools") == NULL) {
        return TS_OK;
    }
    if (habits->ignores_tools) {
        return TS_FAIL(TS_UNSUPPORTED, "tools: this model's chat template has no place for them");
    }
    if (habits->sorts_tools) {
        TS_TRY(ts_json_set(variables, "tools", ts_kimi_sort_keys(json_object_get(variables, "tools"))));
    }
    if (!habits->wants_declarations || json_object_get(variables, "tools_ts_str") != NULL) {
        return TS_OK;
    }
    ts_buffer text = {0};
    ts_status status = ts_kimi_declare_tools(json_object_get(variables, "tools"), &text);
    status = put_text(variables, "tools_ts_str", &text, status);
    return status == TS_UNSUPPORTED ? TS_OK : status; /* the template then writes JSON, as it does for Moonshot */
}

ts_status ts_chat_variables(const ts_chat_request *request, const ts_chat_habits *habits, json_t *variables) {
    if (!is_absent(request->variables) && !json_is_object(request->variables)) {
        return TS_FAIL(TS_INVALID, "the template's variables must be an object");
    }
    TS_TRY(copy_fields(request->variables, variables));
    if (json_object_get(variables, "messages") != NULL || json_object_get(variables, "tools") != NULL) {
        return TS_FAIL(TS_INVALID, "messages and tools cannot be among the template's variables");
    }
    if (json_array_size(request->messages) == 0) {
        return TS_FAIL(TS_INVALID, "messages must be a list of at least one message");
    }
    TS_TRY(mend_list(variables, "messages", request->messages, mend_message, habits));
    return add_tools(request->tools, habits, variables);
}
