#include "drafter_svc/api/http/json_writer.h"

#include <jansson.h>
#include <stdarg.h>
#include <string.h>

static int append(const char *text, size_t bytes, void *writer) {
    ts_json_writer *out = writer;
    out->failed = out->failed || ts_buffer_append(&out->text, text, bytes) != TS_OK;
    return 0;
}

void ts_json_put(ts_json_writer *out, const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    append(text, strlen(text), out);
}

void ts_json_put_text(ts_json_writer *out, const char *text, size_t bytes) {
    json_t *string = json_stringn_nocheck(bytes > 0 ? text : "", bytes);
    if (json_dump_callback(string, append, out, JSON_ENCODE_ANY) != 0) {
        out->failed = true;
    }
    json_decref(string);
}

void ts_json_put_string(ts_json_writer *out, const char *string) {
    ts_json_put_text(out, string, strlen(string));
}

void ts_json_put_comma(ts_json_writer *out) {
    const char *text = out->text.data;
    if (!out->failed && text[out->text.bytes - 1] != '[' && text[out->text.bytes - 1] != '{') {
        append(",", 1, out);
    }
}
