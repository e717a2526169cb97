/* Writes JSON straight into bytes. A tree of a long answer's log-probabilities would take many times their size. */
#ifndef TS_DRAFTER_SVC_API_HTTP_JSON_WRITER_H
#define TS_DRAFTER_SVC_API_HTTP_JSON_WRITER_H

#include "common/base/buffer.h"

#include <stdbool.h>

/* A zeroed one is empty. Its owner frees `text`, and checks `failed` once, at the end. */
typedef struct ts_json_writer {
    ts_buffer text;
    bool failed; /* memory ran out */
} ts_json_writer;

/* Text that is JSON already, and once formatted is shorter than 256 bytes. */
void ts_json_put(ts_json_writer *out, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Valid UTF-8, as a string. */
void ts_json_put_text(ts_json_writer *out, const char *text, size_t bytes);
void ts_json_put_string(ts_json_writer *out, const char *string);

/* Puts a comma, unless a list or an object has just begun. */
void ts_json_put_comma(ts_json_writer *out);

#endif
