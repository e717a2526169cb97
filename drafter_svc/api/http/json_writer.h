/* Writes JSON straight into bytes. A tree of a long answer's log-probabilities would take many times their size. */
#ifndef TS_DRAFTER_SVC_API_HTTP_JSON_WRITER_H
#define TS_DRAFTER_SVC_API_HTTP_JSON_WRITER_H

#include "common/base/buffer.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    TS_MAX_JSON_WRITER_BYTES = 256 << 20
};

/* A zeroed one is empty. Its owner frees `text`, and checks `failed` once, at the end. */
typedef struct ts_json_writer {
    ts_buffer text;
    bool failed; /* memory ran out, or the text would have passed the limit */
} ts_json_writer;

/* Text that is JSON already, and once formatted is shorter than 256 bytes. */
void ts_json_put(ts_json_writer *out, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Valid UTF-8, as a string. */
void ts_json_put_text(ts_json_writer *out, const char *text, size_t bytes);
void ts_json_put_string(ts_json_writer *out, const char *string);

/* Any length of text that is JSON already. */
void ts_json_put_bytes(ts_json_writer *out, const void *json, size_t bytes);
void ts_json_put_value(ts_json_writer *out, const json_t *value);

/* Members, each after a comma if it needs one. A string that is NULL or empty is written as null. */
void ts_json_put_text_member(ts_json_writer *out, const char *key, const char *text, size_t bytes);
void ts_json_put_string_member(ts_json_writer *out, const char *key, const char *string);
void ts_json_put_ids_member(ts_json_writer *out, const char *key, const int32_t *ids, size_t count);

/* The thread's error message, as the member "message". */
void ts_json_put_error_message(ts_json_writer *out);

/* Puts a comma, unless a list or an object has just begun. */
void ts_json_put_comma(ts_json_writer *out);

#endif
