/* The tool calls of Qwen3-Coder, and of Qwen3.5 and later. Each tag and each value has a line of its own:
 *
 *     <tool_call> <function=NAME> <parameter=KEY> VALUE </parameter> </function> </tool_call>
 *
 * A string stands as it is, and any other value as JSON or as Python prints it. So only the tool's schema tells whether
 * 5 is a number. */
#include "common/chat/call_format.h"
#include "common/chat/xml_grammar.h"
#include "common/formats/json_text.h"

#include <stdio.h>
#include <string.h>

#define FUNCTION "<function="
#define FUNCTION_END "</function>"
#define PARAMETER "<parameter="
#define PARAMETER_END "</parameter>"

enum {
    MAX_NAME_BYTES = 1024
};

enum {
    BEFORE_FUNCTION,
    BEFORE_FIRST,
    BEFORE_NEXT,
    AT_VALUE, /* the line break after the tag may still come */
    IN_VALUE,
};

/* Models forget a value's closing tag, so the tag that would follow ends it too, and is left to be read. */
static const struct {
    const char *text;
    size_t taken_bytes;
} VALUE_ENDS[] = {{"\n" PARAMETER_END, sizeof PARAMETER_END},
                  {PARAMETER_END, sizeof PARAMETER_END - 1},
                  {"\n" PARAMETER, 1},
                  {"\n" FUNCTION_END, 1}};

typedef enum match {
    NO,
    PERHAPS, /* More text will tell. */
    YES,
} match;

static match starts_with(const ts_call_reading *call, const char *word) {
    size_t bytes = strlen(word);
    size_t left = call->bytes - call->at;
    if (memcmp(call->text + call->at, word, left < bytes ? left : bytes) != 0) {
        return NO;
    }
    return left >= bytes ? YES : call->over ? NO : PERHAPS;
}

/* Matches a tag such as <function=NAME>, and moves past it. */
static match take_tag(ts_call_reading *call, const char *opening, const char **name, size_t *bytes) {
    match found = starts_with(call, opening);
    if (found != YES) {
        return found;
    }
    *name = call->text + call->at + strlen(opening);
    size_t left = (size_t)(call->text + call->bytes - *name);
    const char *end = memchr(*name, '>', left < MAX_NAME_BYTES ? left : MAX_NAME_BYTES);
    if (end == NULL) {
        return call->over || left >= MAX_NAME_BYTES ? NO : PERHAPS;
    }
    *bytes = (size_t)(end - *name);
    call->at = (size_t)(end + 1 - call->text);
    return YES;
}

static ts_status put(ts_call_reading *call, const char *json) {
    return ts_buffer_append(&call->arguments, json, strlen(json));
}

static ts_status put_escaped(ts_call_reading *call, const char *text, size_t bytes) {
    static const char SPECIAL[] = "\"\\\n\r\t";
    static const char LETTERS[] = "\"\\nrt";
    for (size_t i = 0; i < bytes; i++) {
        char spelled[8] = {text[i]};
        const char *special = text[i] != '\0' ? strchr(SPECIAL, text[i]) : NULL;
        if (special != NULL) {
            snprintf(spelled, sizeof spelled, "\\%c", LETTERS[special - SPECIAL]);
        } else if ((unsigned char)text[i] < ' ') {
            snprintf(spelled, sizeof spelled, "\\u%04x", (unsigned char)text[i]);
        }
        TS_TRY(put(call, spelled));
    }
    return TS_OK;
}

static ts_status put_string(ts_call_reading *call, const char *text, size_t bytes) {
    TS_TRY(put(call, "\""));
    TS_TRY(put_escaped(call, text, bytes));
    return put(call, "\"");
}

/* The type of the one JSON value that the text is, or 0. */
static ts_status find_type(const char *text, size_t bytes, unsigned *type) {
    ts_buffer wrapped = {0};
    json_t *object = NULL;
    ts_status status = ts_buffer_append(&wrapped, "{\"\":[", 5);
    status = status == TS_OK ? ts_buffer_append(&wrapped, text, bytes) : status;
    status = status == TS_OK ? ts_buffer_append(&wrapped, "]}", 2) : status;
    status = status == TS_OK ? ts_json_parse_exact(wrapped.data, wrapped.bytes, "a parameter", &object) : status;
    const json_t *list = json_object_get(object, "");
    size_t list_bytes = 0;
    if (json_array_size(list) == 1) {
        ts_json_member_text(wrapped.data, wrapped.bytes, "", &list_bytes);
    }
    *type = list_bytes == bytes + 2 ? ts_json_type_of(json_array_get(list, 0)) : 0;
    json_decref(object);
    ts_buffer_free(&wrapped);
    return status == TS_INVALID ? TS_OK : status;
}

/* A value that is of no other type that the schema allows is a string. */
static ts_status put_value(ts_call_reading *call, const char *text, size_t bytes) {
    static const char *const PYTHON[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    const char *json = text;
    size_t json_bytes = bytes;
    for (size_t i = 0; i < sizeof PYTHON / sizeof *PYTHON; i++) {
        if (bytes == strlen(PYTHON[i][0]) && memcmp(text, PYTHON[i][0], bytes) == 0) {
            json = PYTHON[i][1];
            json_bytes = strlen(json);
        }
    }
    unsigned type;
    TS_TRY(find_type(json, json_bytes, &type));
    return (type & call->types & ~(unsigned)TS_TYPE_STRING) != 0 ? ts_buffer_append(&call->arguments, json, json_bytes)
                                                                 : put_string(call, text, bytes);
}

/* Each of the steps below moves on, or sets *waits. */

static ts_status read_function(ts_call_reading *call, bool *waits) {
    const char *name;
    size_t bytes;
    ts_call_skip_space(call);
    match found = take_tag(call, FUNCTION, &name, &bytes);
    *waits = found == PERHAPS;
    call->name = found == YES ? ts_tool_offer_find(call->offer, name, bytes) : NULL;
    if (call->name == NULL) {
        call->state = *waits ? TS_CALL_UNSURE : TS_CALL_REJECTED;
        return TS_OK;
    }
    call->state = TS_CALL_OPEN;
    call->stage = BEFORE_FIRST;
    return put(call, "{");
}

static ts_status read_key(ts_call_reading *call, bool *waits) {
    const char *key;
    size_t bytes;
    ts_call_skip_space(call);
    match ends = starts_with(call, FUNCTION_END);
    match found = take_tag(call, PARAMETER, &key, &bytes);
    if (found == YES) {
        TS_TRY(put(call, call->stage == BEFORE_NEXT ? ", " : ""));
        TS_TRY(put_string(call, key, bytes));
        call->types = ts_tool_offer_types(call->offer, call->name, key, bytes);
        call->stage = AT_VALUE;
        return put(call, call->types == TS_TYPE_STRING ? ": \"" : ": ");
    }
    *waits = found == PERHAPS || ends == PERHAPS;
    if (*waits) {
        return TS_OK;
    }
    /* Arguments that were cut off must not look whole. */
    bool is_whole = ends == YES || (call->closed && call->at == call->bytes);
    call->at += ends == YES ? strlen(FUNCTION_END) : 0;
    call->state = TS_CALL_DONE;
    return put(call, is_whole ? "}" : "");
}

static void begin_value(ts_call_reading *call, bool *waits) {
    match found = starts_with(call, "\n");
    *waits = found == PERHAPS;
    if (!*waits) {
        call->at += found == YES;
        call->mark = call->at;
        call->stage = IN_VALUE;
    }
}

/* A string streams. Any other value waits for its end. */
static ts_status read_value(ts_call_reading *call, bool *waits) {
    match found = NO;
    size_t taken_bytes = 0;
    for (; call->at < call->bytes; call->at++) {
        for (size_t i = 0; i < sizeof VALUE_ENDS / sizeof *VALUE_ENDS && found == NO; i++) {
            found = starts_with(call, VALUE_ENDS[i].text);
            taken_bytes = found == YES ? VALUE_ENDS[i].taken_bytes : 0;
        }
        if (found != NO) {
            break;
        }
    }
    const char *text = call->text + call->mark;
    size_t bytes = call->at - call->mark;
    *waits = found != YES && !call->over;
    call->stage = *waits ? IN_VALUE : BEFORE_NEXT;
    call->at += taken_bytes;
    if (call->types != TS_TYPE_STRING) {
        return *waits ? TS_OK : put_value(call, text, bytes);
    }
    call->mark = call->at;
    TS_TRY(put_escaped(call, text, bytes));
    return put(call, found == YES || call->closed ? "\"" : "");
}

static ts_status read_call(ts_call_reading *call) {
    bool waits = false;
    while (!waits && (call->state == TS_CALL_UNSURE || call->state == TS_CALL_OPEN)) {
        if (call->stage == BEFORE_FUNCTION) {
            TS_TRY(read_function(call, &waits));
        } else if (call->stage == AT_VALUE) {
            begin_value(call, &waits);
        } else {
            TS_TRY(call->stage == IN_VALUE ? read_value(call, &waits) : read_key(call, &waits));
        }
    }
    return TS_OK;
}

const ts_call_format TS_XML_CALLS = {.sign = FUNCTION "f>",
                                     .markers = {[TS_CALL_BEGIN] = "<tool_call>", [TS_CALL_END] = "</tool_call>"},
                                     .call_stop = "\n</tool_call>",
                                     .read = read_call,
                                     .put_call = ts_xml_put_call};
