#include "common/chat/rule_writer.h"

#include "common/chat/edit.h"
#include "common/grammar/lark.h"

#include <stdarg.h>
#include <stdio.h>

static void append(ts_rule_writer *writer, ts_buffer *to, const void *text, size_t bytes) {
    writer->status = writer->status == TS_OK ? ts_buffer_append(to, text, bytes) : writer->status;
}

void ts_rule_put(ts_rule_writer *writer, ts_buffer *body, const char *format, ...) {
    char text[256] = " ";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + 1, sizeof text - 1, format, arguments);
    va_end(arguments);
    append(writer, body, text, strlen(text));
}

void ts_rule_put_text(ts_rule_writer *writer, ts_buffer *body, const char *text, size_t bytes) {
    append(writer, body, " ", 1);
    writer->status = writer->status == TS_OK ? ts_lark_put_string(body, text, bytes) : writer->status;
}

void ts_rule_put_token(ts_rule_writer *writer, ts_buffer *body, const char *spelling) {
    if (spelling != NULL) {
        ts_rule_put(writer, body, "<[%d]>", ts_tokenizer_find_added(writer->tokenizer, spelling, strlen(spelling)));
    }
}

void ts_rule_put_schema(ts_rule_writer *writer, ts_buffer *body, json_t *schema) {
    ts_buffer inner = {0};
    append(writer, &inner, " ", 1);
    writer->status = writer->status == TS_OK ? ts_json_made(schema) : writer->status;
    writer->status = writer->status == TS_OK ? ts_lark_put_schema(&inner, schema) : writer->status;
    json_decref(schema);
    ts_rule_put_rule(writer, body, &inner, false);
}

void ts_rule_put_arguments(ts_rule_writer *writer, ts_buffer *body, const json_t *function) {
    if (!json_is_true(json_object_get(function, "strict"))) {
        ts_rule_put(writer, body, "any_object");
        return;
    }
    json_t *given = json_object_get(function, "parameters");
    json_t *schema = json_is_object(given) ? json_copy(given) : json_pack("{sb}", "additionalProperties", 0);
    if (json_object_set_new(schema, "type", json_string("object")) != 0) {
        json_decref(schema);
        schema = NULL;
    }
    ts_rule_put_schema(writer, body, schema);
}

void ts_rule_define(ts_rule_writer *writer, const char *name, ts_buffer *body) {
    append(writer, writer->out, name, strlen(name));
    append(writer, writer->out, ":", 1);
    append(writer, writer->out, body->data, body->bytes);
    append(writer, writer->out, "\n", 1);
    ts_buffer_free(body);
}

void ts_rule_put_rule(ts_rule_writer *writer, ts_buffer *body, ts_buffer *inner, bool is_lexeme) {
    char name[32];
    snprintf(name, sizeof name, "%s_%d", is_lexeme ? "LEXEME" : "rule", writer->count++);
    ts_rule_define(writer, name, inner);
    ts_rule_put(writer, body, "%s", name);
}
