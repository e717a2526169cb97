#include "common/chat/reply_call.h"

#include "common/formats/json_text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define ORIGIN "a tool call"

static void trim(const char **text, size_t *bytes) {
    while (*bytes > 0 && isspace((unsigned char)**text)) {
        ++*text, --*bytes;
    }
    while (*bytes > 0 && isspace((unsigned char)(*text)[*bytes - 1])) {
        --*bytes;
    }
}

static ts_status copy(const char *text, size_t bytes, char **out) {
    *out = strndup(text, bytes);
    return *out != NULL ? TS_OK : TS_FAIL(TS_EXHAUSTED, "out of memory for " ORIGIN);
}

static ts_status copy_word(const char *text, size_t bytes, char **out) {
    bool is_word = bytes > 0;
    for (size_t i = 0; i < bytes; i++) {
        is_word = is_word && (unsigned char)text[i] > ' ';
    }
    return is_word ? copy(text, bytes, out) : TS_FAIL(TS_INVALID, ORIGIN " has no name of one word");
}

/* No arguments are an empty object. */
static ts_status copy_arguments(const char *text, size_t bytes, char **out) {
    trim(&text, &bytes);
    if (bytes == 0) {
        return copy("{}", 2, out);
    }
    json_t *object;
    TS_TRY(ts_json_parse_exact(text, bytes, ORIGIN, &object));
    json_decref(object);
    /* Parsing would let a byte-order mark pass. */
    return text[0] == '{' ? copy(text, bytes, out) : TS_FAIL(TS_INVALID, ORIGIN " has no object of arguments");
}

ts_status ts_tool_call_read_pair(const char *id, size_t id_bytes, const char *arguments, size_t argument_bytes,
                                 ts_tool_call *out) {
    static const char PREFIX[] = "functions.";
    *out = (ts_tool_call){0};
    trim(&id, &id_bytes);
    TS_TRY(copy_word(id, id_bytes, &out->id));
    const char *name = out->id + (strncmp(out->id, PREFIX, strlen(PREFIX)) == 0 ? strlen(PREFIX) : 0);
    const char *colon = strrchr(name, ':');
    bool has_index = colon != NULL && colon[1 + strspn(colon + 1, "0123456789")] == '\0';
    TS_TRY(copy_word(name, has_index ? (size_t)(colon - name) : strlen(name), &out->name));
    return copy_arguments(arguments, argument_bytes, &out->arguments);
}

static ts_status read_members(const json_t *object, const char *text, size_t bytes, ts_tool_call *out) {
    const json_t *name = json_object_get(object, "name");
    const json_t *arguments = json_object_get(object, "arguments");
    TS_TRY(copy_word(json_string_value(name), json_string_length(name), &out->name));
    if (json_object_size(object) > (arguments != NULL ? 2 : 1)) {
        return TS_FAIL(TS_INVALID, ORIGIN " has members that would be lost");
    }
    if (json_is_string(arguments)) {
        return copy_arguments(json_string_value(arguments), json_string_length(arguments), &out->arguments);
    }
    if (arguments == NULL || json_is_null(arguments)) {
        return copy_arguments("", 0, &out->arguments);
    }
    size_t spelled_bytes;
    const char *spelled = ts_json_member_text(text, bytes, "arguments", &spelled_bytes);
    return spelled != NULL ? copy_arguments(spelled, spelled_bytes, &out->arguments)
                           : TS_FAIL(TS_INVALID, ORIGIN " has escapes in a key");
}

ts_status ts_tool_call_read_object(const char *text, size_t bytes, ts_tool_call *out) {
    *out = (ts_tool_call){0};
    json_t *object;
    TS_TRY(ts_json_parse_exact(text, bytes, ORIGIN, &object));
    ts_status status = read_members(object, text, bytes, out);
    json_decref(object);
    return status;
}

void ts_tool_call_free(ts_tool_call *call) {
    free(call->id);
    free(call->name);
    free(call->arguments);
    *call = (ts_tool_call){0};
}
