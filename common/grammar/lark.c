#include "common/grammar/lark.h"

#include "common/formats/client_json.h"
#include "common/formats/json_text.h"
#include "common/grammar/dates.h"
#include "common/text/utf8.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static ts_status put(ts_buffer *out, const char *text) {
    return ts_buffer_append(out, text, strlen(text));
}

static ts_status check_utf8(const char *text, size_t bytes) {
    return ts_utf8_valid_bytes(text, bytes) == bytes ? TS_OK
                                                     : TS_FAIL(TS_INVALID, "a grammar's text is not valid UTF-8");
}

/* With 17 digits 0.1 is written 0.10000000000000001, so numbers get 15 unless that would change one. */
static char *dump(const json_t *schema) {
    char *text = json_dumps(schema, JSON_COMPACT | JSON_REAL_PRECISION(15));
    json_t *read_back = text != NULL ? json_loads(text, JSON_ALLOW_NUL, NULL) : NULL;
    bool is_exact = json_equal(schema, read_back);
    json_decref(read_back);
    if (is_exact) {
        return text;
    }
    free(text);
    return json_dumps(schema, JSON_COMPACT);
}

static bool is_beyond_doubles(const json_t *value) {
    const json_int_t most = (json_int_t)1 << 53;
    return json_is_integer(value) && (json_integer_value(value) > most || json_integer_value(value) < -most);
}

/* llguidance would round such an integer, and then demand the wrong one. `keyword` is the one that holds the value. */
static ts_status check_integers(const json_t *value, const char *keyword) {
    if (is_beyond_doubles(value) && (strcmp(keyword, "const") == 0 || strcmp(keyword, "enum") == 0)) {
        return TS_FAIL(TS_INVALID, "the schema's keyword \"%s\" cannot be enforced for an integer beyond 2^53",
                       keyword);
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        TS_TRY(check_integers(json_array_get(value, i), keyword));
    }
    const char *key;
    const json_t *member;
    json_object_foreach((json_t *)value, key, member) {
        TS_TRY(check_integers(member, key));
    }
    return TS_OK;
}

/* A request's own `x-guidance` is replaced, since it could tell llguidance to pass over keywords. Fixed separators
 * leave a model no white space to loop on, and let the drafter know the tokens between two values. */
ts_status ts_lark_put_schema(ts_buffer *out, const json_t *schema) {
    if (!json_is_object(schema) && !json_is_true(schema)) {
        return TS_FAIL(TS_INVALID, "a schema must be an object, or true");
    }
    TS_TRY(check_integers(schema, ""));
    json_t *own = json_is_object(schema) ? json_deep_copy(schema) : json_object();
    json_t *options = json_pack("{sb ss ss}", "whitespace_flexible", 0, "item_separator", ", ", "key_separator", ": ");
    char *text =
        json_object_set_new(own, "x-guidance", options) == 0 && ts_schema_tighten_dates(own) ? dump(own) : NULL;
    json_decref(own);
    ts_status status = text != NULL ? put(out, "%json ") : TS_FAIL(TS_EXHAUSTED, "out of memory for a schema");
    status = status == TS_OK ? put(out, text) : status;
    free(text);
    return status;
}

ts_status ts_lark_put_string(ts_buffer *out, const char *text, size_t bytes) {
    TS_TRY(check_utf8(text, bytes));
    TS_TRY(put(out, "\""));
    for (size_t i = 0; i < bytes; i++) {
        unsigned char byte = (unsigned char)text[i];
        char spelling[8] = {text[i]};
        if (byte < ' ' || byte == '"' || byte == '\\' || byte == 0x7f) {
            snprintf(spelling, sizeof spelling, "\\u%04x", byte);
        }
        TS_TRY(put(out, spelling));
    }
    return put(out, "\"");
}

/* Slashes would end the literal, so they are written by their codes, as control characters are. */
static ts_status put_regex(ts_buffer *out, const char *text, size_t bytes) {
    TS_TRY(check_utf8(text, bytes));
    if (bytes == 0) {
        return put(out, "\"\""); /* Two slashes open a comment. */
    }
    TS_TRY(put(out, "/"));
    for (size_t i = 0; i < bytes; i++) {
        bool is_escaped = text[i] == '\\';
        i += is_escaped;
        if (i == bytes) {
            return TS_FAIL(TS_INVALID, "the regular expression ends in a lone backslash");
        }
        char spelling[8] = {'\\', text[i]};
        bool is_coded = (unsigned char)text[i] < ' ' || text[i] == '/';
        if (is_coded) {
            snprintf(spelling, sizeof spelling, "\\x%02x", (unsigned char)text[i]);
        }
        TS_TRY(put(out, is_coded || is_escaped ? spelling : spelling + 1));
    }
    return put(out, "/");
}

static ts_status put_choices(ts_buffer *out, const json_t *list) {
    if (json_array_size(list) == 0) {
        return TS_FAIL(TS_INVALID, "the choices must be a list of at least one string");
    }
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *choice = json_array_get(list, i);
        TS_TRY(json_is_string(choice) ? TS_OK : TS_FAIL(TS_INVALID, "choice %zu is not a string", i));
        TS_TRY(put(out, i > 0 ? " | " : ""));
        TS_TRY(ts_lark_put_string(out, json_string_value(choice), json_string_length(choice)));
    }
    return TS_OK;
}

/* For any JSON value. In an object, an integer beyond 64 bits becomes a double. */
static ts_status put_parsed(ts_buffer *out, const char *text, size_t bytes, const char *origin,
                            ts_status (*put_value)(ts_buffer *, const json_t *)) {
    if (ts_client_json_count(text, bytes, origin, &(ts_json_usage){0}) != TS_OK) {
        return TS_INVALID;
    }
    json_error_t error;
    json_t *value = json_loadb(text, bytes, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    if (value == NULL && json_error_code(&error) == json_error_numeric_overflow) {
        TS_TRY(ts_json_parse_exact(text, bytes, origin, &value));
    }
    if (value == NULL) {
        return TS_FAIL(TS_INVALID, "%s is not valid JSON: %s, at byte %d", origin, error.text, error.position);
    }
    ts_status status = put_value(out, value);
    json_decref(value);
    return status;
}

ts_status ts_lark_put_source(ts_buffer *out, const ts_grammar_source *source) {
    static const char ANY_OBJECT[] = "{\"type\": \"object\"}";
    const char *text = source->bytes > 0 ? source->text : "";
    switch (source->kind) {
    case TS_GRAMMAR_JSON_OBJECT:
        TS_TRY(put(out, "start: "));
        return put_parsed(out, ANY_OBJECT, strlen(ANY_OBJECT), "the schema", ts_lark_put_schema);
    case TS_GRAMMAR_JSON_SCHEMA:
        TS_TRY(put(out, "start: "));
        return put_parsed(out, text, source->bytes, "the schema", ts_lark_put_schema);
    case TS_GRAMMAR_REGEX:
        TS_TRY(put(out, "start: "));
        return put_regex(out, text, source->bytes);
    case TS_GRAMMAR_CHOICES:
        TS_TRY(put(out, "start: CHOICE\nCHOICE: "));
        return put_parsed(out, text, source->bytes, "the list of choices", put_choices);
    case TS_GRAMMAR_LARK:
        TS_TRY(check_utf8(text, source->bytes));
        TS_TRY(memchr(text, '\0', source->bytes) == NULL ? TS_OK : TS_FAIL(TS_INVALID, "the grammar holds a NUL byte"));
        return ts_buffer_append(out, text, source->bytes);
    case TS_GRAMMAR_NONE:
    case TS_GRAMMAR_UNKNOWN:
        break;
    }
    return TS_FAIL(TS_INVALID, "the grammar is of no known kind");
}
