#include "common/chat/conversation.h"

#include "common/chat/edit.h"
#include "common/chat/kimi_tools.h"
#include "common/formats/json_text.h"
#include "common/jinja/jinja.h"

const char *const TS_CHAT_ROLES[] = {"system", "user", "assistant", "tool", NULL};

typedef struct mending {
    const ts_chat_habits *habits;
    ts_json_usage usage;
} mending;

/* Each function below mends an object of our own. Its errors start with the name of the field at fault. */
typedef ts_status (*mender)(json_t *object, mending *work);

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
static ts_status mend_list(json_t *parent, const char *key, const json_t *given, mender mend, mending *work) {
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
            status = status == TS_OK ? mend(copy, work) : status;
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
static ts_status mend_function(json_t *owner, mending *work) {
    (void)work;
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

/* A call that was cut off or malformed stays in a client's history for good, so it must not fail each later turn. Its
 * text stays if the template can write a string, and otherwise it has no arguments. */
static ts_status parse_arguments(json_t *function, const json_t *text, mending *work) {
    json_t *parsed;
    ts_status status = ts_client_json_parse_exact(json_string_value(text), json_string_length(text),
                                                  "function.arguments", &work->usage, &parsed);
    if (status == TS_INVALID) {
        return work->habits->takes_argument_strings ? TS_OK : ts_json_set(function, "arguments", json_object());
    }
    return status == TS_OK ? ts_json_set(function, "arguments", parsed) : status;
}

static bool is_blank(const json_t *value) {
    return json_is_string(value) && strspn(json_string_value(value), " \t\r\n") == json_string_length(value);
}

/* Arguments change their form only if the template needs that: a string is what the model itself wrote. */
static ts_status mend_call(json_t *call, mending *work) {
    TS_TRY(mend_function(call, work));
    json_t *function = json_object_get(call, "function");
    const json_t *arguments = json_object_get(function, "arguments");
    if (arguments == NULL || is_blank(arguments)) {
        TS_TRY(ts_json_set(function, "arguments", json_object()));
        arguments = json_object_get(function, "arguments");
    }
    if (json_is_string(arguments) && (!work->habits->takes_argument_strings || work->habits->spells_arguments)) {
        return parse_arguments(function, arguments, work);
    }
    if (json_is_object(arguments) && work->habits->takes_argument_strings && !work->habits->takes_argument_objects) {
        ts_buffer text = {0};
        return put_text(function, "arguments", &text, ts_jinja_write_json(arguments, &text));
    }
    return json_is_string(arguments) || json_is_object(arguments)
               ? TS_OK
               : TS_FAIL(TS_INVALID, "function.arguments must be a string or an object");
}

static ts_status append_part(const json_t *part, const char *field, size_t index, ts_buffer *text) {
    const char *type = json_string_value(json_object_get(part, "type"));
    if (type != NULL && strcmp(type, "text") != 0 && strcmp(type, "refusal") != 0) {
        bool is_quotable = strlen(type) < 32 && type[strspn(type, "abcdefghijklmnopqrstuvwxyz_")] == '\0';
        return TS_FAIL(TS_UNSUPPORTED, "%s[%zu]: the type %s is not supported, only text", field, index,
                       is_quotable ? type : "of this part");
    }
    const char *key = type != NULL ? type : "text";
    const json_t *piece = json_is_string(part) ? part : json_object_get(part, key);
    if (!json_is_string(piece)) {
        return TS_FAIL(TS_INVALID, "%s[%zu].%s must be a string", field, index, key);
    }
    return ts_buffer_append(text, json_string_value(piece), json_string_length(piece));
}

/* Makes the field a string. */
static ts_status join_parts(json_t *message, const char *field) {
    const json_t *parts = json_object_get(message, field);
    if (json_is_string(parts)) {
        return TS_OK;
    }
    if (parts != NULL && !json_is_array(parts)) {
        return TS_FAIL(TS_INVALID, "%s must be a string, a list of parts or null", field);
    }
    ts_buffer text = {0};
    ts_status status = TS_OK;
    for (size_t i = 0; status == TS_OK && i < json_array_size(parts); i++) {
        status = append_part(json_array_get(parts, i), field, i, &text);
    }
    return put_text(message, field, &text, status);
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

/* These would bear on the reply, and no template reads them. */
static ts_status check_fields(const json_t *message) {
    static const char *const REFUSED[][2] = {{"function_call", "send tool_calls"},
                                             {"audio", "only text is"},
                                             {"tools", "send them as the request's own tools"}};
    for (size_t i = 0; i < sizeof REFUSED / sizeof *REFUSED; i++) {
        const json_t *value = json_object_get(message, REFUSED[i][0]);
        if (json_object_size(value) + json_array_size(value) > 0) {
            return TS_FAIL(TS_UNSUPPORTED, "%s is not supported; %s", REFUSED[i][0], REFUSED[i][1]);
        }
    }
    return TS_OK;
}

static ts_status mend_message(json_t *message, mending *work) {
    TS_TRY(mend_role(message));
    TS_TRY(check_fields(message));
    json_t *refusal = json_object_get(message, "refusal");
    if (json_is_string(refusal) && json_object_get(message, "content") == NULL) {
        TS_TRY(ts_json_set(message, "content", json_incref(refusal)));
    }
    TS_TRY(join_parts(message, "content"));
    if (json_is_array(json_object_get(message, "reasoning_content"))) {
        TS_TRY(join_parts(message, "reasoning_content"));
    }
    json_t *reasoning = json_object_get(message, "reasoning");
    if (json_is_string(reasoning) && json_object_get(message, "reasoning_content") == NULL) {
        TS_TRY(ts_json_set(message, "reasoning_content", json_incref(reasoning)));
    }
    const json_t *calls = json_object_get(message, "tool_calls");
    if (json_array_size(calls) > 0 && work->habits->ignores_tool_calls) {
        return TS_FAIL(TS_UNSUPPORTED, "tool_calls: this model's chat template has no place for them");
    }
    if (json_array_size(calls) > 0 && work->habits->wants_null_content) {
        TS_TRY(ts_json_set(message, "content", json_null()));
    }
    return mend_list(message, "tool_calls", calls, mend_call, work);
}

static ts_status add_tools(const json_t *given, mending *work, json_t *variables) {
    TS_TRY(mend_list(variables, "tools", given, mend_function, work));
    if (json_object_get(variables, "tools") == NULL) {
        return TS_OK;
    }
    if (work->habits->ignores_tools) {
        return TS_FAIL(TS_UNSUPPORTED, "tools: this model's chat template has no place for them");
    }
    if (work->habits->sorts_tools) {
        TS_TRY(ts_json_set(variables, "tools", ts_kimi_sort_keys(json_object_get(variables, "tools"))));
    }
    if (!work->habits->wants_declarations || json_object_get(variables, "tools_ts_str") != NULL) {
        return TS_OK;
    }
    ts_buffer text = {0};
    ts_status status = ts_kimi_declare_tools(json_object_get(variables, "tools"), &text);
    status = put_text(variables, "tools_ts_str", &text, status);
    return status == TS_UNSUPPORTED ? TS_OK : status; /* the template then writes JSON, as it does for Moonshot */
}

static bool is_partial(const json_t *message) {
    return json_is_true(json_object_get(message, "partial")) || json_is_true(json_object_get(message, "prefix"));
}

bool ts_chat_continues(const ts_chat_request *request) {
    return request->continues || is_partial(json_array_get(request->messages, json_array_size(request->messages) - 1));
}

static ts_status mark_continuation(json_t *variables) {
    const json_t *messages = json_object_get(variables, "messages");
    size_t index = json_array_size(messages) - 1;
    json_t *last = json_array_get(messages, index);
    if (json_object_get(last, "tool_calls") != NULL) {
        return TS_FAIL(TS_INVALID, "messages[%zu] cannot be continued, since it has tool_calls", index);
    }
    TS_TRY(ts_json_set(variables, "add_generation_prompt", json_false()));
    const json_t *content = json_object_get(last, "content");
    ts_buffer text = {0};
    TS_TRY(ts_buffer_append(&text, json_string_value(content), json_string_length(content)));
    return put_text(last, "content", &text,
                    ts_buffer_append(&text, TS_CHAT_CONTINUATION, strlen(TS_CHAT_CONTINUATION)));
}

static ts_status join_contents(json_t *messages, size_t count) {
    ts_buffer text = {0};
    ts_status status = TS_OK;
    for (size_t i = 0; status == TS_OK && i < count; i++) {
        const json_t *content = json_object_get(json_array_get(messages, i), "content");
        status = i > 0 ? ts_buffer_append(&text, "\n\n", 2) : TS_OK;
        if (status == TS_OK) {
            status = ts_buffer_append(&text, json_string_value(content), json_string_length(content));
        }
    }
    return put_text(json_array_get(messages, 0), "content", &text, status);
}

/* Agents send several system messages. Those at the start are joined. A later one becomes the user's and stays in its
 * place, so that what comes before it can still be found in the prefix cache. */
static ts_status keep_one_system(json_t *variables) {
    json_t *given = json_object_get(variables, "messages");
    size_t leading = 0;
    while (ts_json_field_is(json_array_get(given, leading), "role", "system")) {
        leading++;
    }
    TS_TRY(leading > 1 ? join_contents(given, leading) : TS_OK);
    json_t *kept = json_array();
    ts_status status = leading > 0 ? ts_json_push(kept, json_incref(json_array_get(given, 0))) : TS_OK;
    for (size_t i = leading; status == TS_OK && i < json_array_size(given); i++) {
        json_t *message = json_array_get(given, i);
        status = ts_json_push(kept, json_incref(message));
        if (status == TS_OK && ts_json_field_is(message, "role", "system")) {
            status = ts_json_set(message, "role", json_string("user"));
        }
    }
    ts_status stored = ts_json_set(variables, "messages", kept);
    return status != TS_OK ? status : stored;
}

ts_status ts_chat_variables(const ts_chat_request *request, const ts_chat_habits *habits, json_t *variables) {
    mending *work = &(mending){habits, request->usage};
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
    TS_TRY(mend_list(variables, "messages", request->messages, mend_message, work));
    TS_TRY(ts_chat_continues(request) ? mark_continuation(variables) : TS_OK);
    TS_TRY(habits->wants_one_system ? keep_one_system(variables) : TS_OK);
    return add_tools(request->tools, work, variables);
}
