#include "common/formats/json.h"

#include "common/formats/file.h"
#include "common/formats/saved_text.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    TEXT_BYTES = 768
};

ts_status ts_json_parse(const char *text, size_t bytes, const char *origin, json_t **out) {
    return ts_json_parse_with(text, bytes, JSON_DECODE_INT_AS_REAL, origin, out);
}

ts_status ts_json_parse_with(const char *text, size_t bytes, size_t flags, const char *origin, json_t **out) {
    *out = NULL;
    size_t mark = ts_byte_order_mark_bytes(text, bytes);
    if (bytes == mark) {
        return TS_FAIL(TS_INVALID, "%s: is empty", origin);
    }
    json_error_t error;
    json_t *value = json_loadb(text + mark, bytes - mark, flags | JSON_DECODE_ANY, &error);
    if (value == NULL) {
        bool cut = json_error_code(&error) == json_error_premature_end_of_input;
        return TS_FAIL(TS_INVALID, "%s: is %s: %s, at line %d, column %d", origin,
                       cut ? "truncated JSON" : "not valid JSON", error.text, error.line, error.column);
    }
    if (!json_is_object(value)) {
        json_decref(value);
        return TS_FAIL(TS_INVALID, "%s: is not a JSON object", origin);
    }
    *out = value;
    return TS_OK;
}

/* The length of the word for a number that is not finite, if the text starts with one; or 0. */
static size_t non_finite_bytes(const char *text, size_t bytes) {
    static const char *const WORDS[] = {"NaN", "Infinity", "-Infinity"};
    for (size_t i = 0; i < sizeof WORDS / sizeof *WORDS; i++) {
        if (text[0] == WORDS[i][0] && bytes >= strlen(WORDS[i]) && memcmp(text, WORDS[i], strlen(WORDS[i])) == 0) {
            return strlen(WORDS[i]);
        }
    }
    return 0;
}

/* Python writes such numbers, which JSON lacks. As strings they harm no other key, and are refused where a number is
 * read. */
static ts_status quote_non_finite(const char *text, size_t bytes, ts_buffer *out) {
    size_t copied = 0;
    bool in_string = false;
    for (size_t at = 0; at < bytes; at++) {
        size_t word = in_string ? 0 : non_finite_bytes(text + at, bytes - at);
        if (word > 0) {
            TS_TRY(ts_buffer_reserve(out, at - copied + word + 2));
            char *to = mempcpy((char *)out->data + out->bytes, text + copied, at - copied);
            to = mempcpy(mempcpy(mempcpy(to, "\"", 1), text + at, word), "\"", 1);
            out->bytes = (size_t)(to - (char *)out->data);
            copied = at + word;
            at = copied - 1;
        }
        in_string ^= text[at] == '"';
        at += text[at] == '\\';
    }
    return ts_buffer_append(out, text + copied, bytes - copied);
}

ts_status ts_json_load(const char *path, json_t **out) {
    *out = NULL;
    ts_buffer text = {0};
    ts_buffer quoted = {0};
    TS_TRY(ts_saved_text_read(path, SIZE_MAX, &text));
    ts_status status = quote_non_finite(text.data, text.bytes, &quoted);
    ts_buffer_free(&text);
    if (status == TS_OK) {
        status = ts_json_parse(quoted.data, quoted.bytes, path, out);
    }
    ts_buffer_free(&quoted);
    return status;
}

void ts_json_refuse(ts_json_fields fields, ts_status status, const char *format, ...) {
    if (*fields.status != TS_OK) {
        return;
    }
    char text[TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    *fields.status = TS_FAIL(status, "%s: %s", fields.file, text);
}

static void refuse_value(ts_json_fields fields, const char *key, const json_t *value, const char *expected) {
    if (json_is_number(value)) {
        ts_json_refuse(fields, TS_INVALID, "%s must be %s, not %.15g", key, expected, json_number_value(value));
    } else if (json_is_string(value)) {
        ts_json_refuse(fields, TS_INVALID, "%s must be %s, not \"%.80s\"", key, expected, json_string_value(value));
    } else {
        static const char *const NAMES[] = {[JSON_OBJECT] = "an object",
                                            [JSON_ARRAY] = "a list",
                                            [JSON_TRUE] = "true",
                                            [JSON_FALSE] = "false",
                                            [JSON_NULL] = "null"};
        ts_json_refuse(fields, TS_INVALID, "%s must be %s, not %s", key, expected, NAMES[json_typeof(value)]);
    }
}

const json_t *ts_json_get(ts_json_fields fields, const char *key) {
    const json_t *value = json_object_get(fields.object, key);
    return json_is_null(value) ? NULL : value;
}

/* NULL if the field is absent, or if an earlier read has failed. */
static const json_t *next_field(ts_json_fields fields, const char *key) {
    return *fields.status == TS_OK ? ts_json_get(fields, key) : NULL;
}

ts_json_fields ts_json_child(ts_json_fields fields, const char *key) {
    const json_t *value = next_field(fields, key);
    if (value != NULL && !json_is_object(value)) {
        refuse_value(fields, key, value, "an object");
        value = NULL;
    }
    fields.object = value;
    return fields;
}

const json_t *ts_json_list(ts_json_fields fields, const char *key) {
    const json_t *value = next_field(fields, key);
    if (value != NULL && !json_is_array(value)) {
        refuse_value(fields, key, value, "a list");
        return NULL;
    }
    return value;
}

ts_json_fields ts_json_element(ts_json_fields fields, const json_t *list, size_t index) {
    fields.object = json_array_get(list, index);
    if (fields.object != NULL && !json_is_object(fields.object)) {
        refuse_value(fields, "an entry of a list", fields.object, "an object");
        fields.object = NULL;
    }
    return fields;
}

static bool check_number(ts_json_fields fields, const char *key, const json_t *value, double min, double max,
                         bool whole) {
    double number = json_number_value(value);
    if (json_is_number(value) && number >= min && number <= max && (!whole || number == floor(number))) {
        return true;
    }
    char expected[96];
    snprintf(expected, sizeof expected, "a %snumber from %.15g to %.15g", whole ? "whole " : "", min, max);
    refuse_value(fields, key, value, max < DBL_MAX || min > -DBL_MAX ? expected : "a number");
    return false;
}

int ts_json_int(ts_json_fields fields, const char *key, int min, int max) {
    if (ts_json_get(fields, key) == NULL) {
        ts_json_refuse(fields, TS_INVALID, "%s is missing", key);
    }
    return ts_json_int_or(fields, key, min, max, min);
}

int ts_json_int_or(ts_json_fields fields, const char *key, int min, int max, int fallback) {
    const json_t *value = next_field(fields, key);
    return value != NULL && check_number(fields, key, value, min, max, true) ? (int)json_number_value(value) : fallback;
}

double ts_json_number_or(ts_json_fields fields, const char *key, double min, double max, double fallback) {
    const json_t *value = next_field(fields, key);
    return value != NULL && check_number(fields, key, value, min, max, false) ? json_number_value(value) : fallback;
}

bool ts_json_bool_or(ts_json_fields fields, const char *key, bool fallback) {
    const json_t *value = next_field(fields, key);
    if (value != NULL && !json_is_boolean(value)) {
        refuse_value(fields, key, value, "true or false");
    }
    return json_is_boolean(value) ? json_is_true(value) : fallback;
}

const char *ts_json_string_or(ts_json_fields fields, const char *key, const char *fallback) {
    const json_t *value = next_field(fields, key);
    if (value != NULL && !json_is_string(value)) {
        refuse_value(fields, key, value, "a string");
    }
    return json_is_string(value) ? json_string_value(value) : fallback;
}

int ts_json_ints(ts_json_fields fields, const char *key, int min, int max, int *out, int capacity) {
    const json_t *value = next_field(fields, key);
    if (value == NULL) {
        return 0;
    }
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    if (count > (size_t)capacity) {
        ts_json_refuse(fields, TS_UNSUPPORTED, "%s has %zu entries; at most %d are supported", key, count, capacity);
        return 0;
    }
    for (size_t i = 0; i < count; i++) {
        const json_t *entry = json_is_array(value) ? json_array_get(value, i) : value;
        if (!check_number(fields, key, entry, min, max, true)) {
            return 0;
        }
        out[i] = (int)json_number_value(entry);
    }
    return (int)count;
}
