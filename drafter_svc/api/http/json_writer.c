#include "drafter_svc/api/http/json_writer.h"

#include "common/rpc/text.h"

#include <stdarg.h>
#include <string.h>

static int append(const char *text, size_t bytes, void *writer) {
    ts_json_writer *out = writer;
    out->failed = out->failed || out->text.bytes + bytes > TS_MAX_JSON_WRITER_BYTES ||
                  ts_buffer_append(&out->text, text, bytes) != TS_OK;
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
    ts_json_put_value(out, string);
    json_decref(string);
}

void ts_json_put_string(ts_json_writer *out, const char *string) {
    ts_json_put_text(out, string, strlen(string));
}

void ts_json_put_bytes(ts_json_writer *out, const void *json, size_t bytes) {
    append(json, bytes, out);
}

void ts_json_put_value(ts_json_writer *out, const json_t *value) {
    if (json_dump_callback(value, append, out, JSON_ENCODE_ANY | JSON_COMPACT) != 0) {
        out->failed = true;
    }
}

static void put_key(ts_json_writer *out, const char *key) {
    ts_json_put_comma(out);
    ts_json_put(out, "\"%s\":", key);
}

void ts_json_put_text_member(ts_json_writer *out, const char *key, const char *text, size_t bytes) {
    put_key(out, key);
    ts_json_put_text(out, text, bytes);
}

void ts_json_put_string_member(ts_json_writer *out, const char *key, const char *string) {
    put_key(out, key);
    if (string != NULL && string[0] != '\0') {
        ts_json_put_string(out, string);
    } else {
        ts_json_put(out, "null");
    }
}

void ts_json_put_ids_member(ts_json_writer *out, const char *key, const int32_t *ids, size_t count) {
    put_key(out, key);
    ts_json_put(out, "[");
    for (size_t i = 0; i < count; i++) {
        ts_json_put(out, "%s%d", i > 0 ? "," : "", ids[i]);
    }
    ts_json_put(out, "]");
}

void ts_json_put_error_message(ts_json_writer *out) {
    char message[1024];
    ts_json_put_string_member(out, "message",
                              ts_rpc_text_repair(ts_rpc_text_of(ts_error_message()), message, sizeof message));
}

void ts_json_put_comma(ts_json_writer *out) {
    const char *text = out->text.data;
    if (!out->failed && text[out->text.bytes - 1] != '[' && text[out->text.bytes - 1] != '{') {
        append(",", 1, out);
    }
}
