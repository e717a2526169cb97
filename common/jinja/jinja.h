/* The part of Jinja that chat templates use, with the settings that transformers gives it. docs/chat.md lists the part.
 * Each byte of the result carries its origin, so that a request cannot pass its own text off as the template's. */
#ifndef TS_COMMON_JINJA_JINJA_H
#define TS_COMMON_JINJA_JINJA_H

#include "common/base/buffer.h"

#include <jansson.h>
#include <stdbool.h>

/* Read-only once parsed, so any number of threads may share one. */
typedef struct ts_jinja ts_jinja;

typedef struct ts_jinja_limits {
    size_t steps; /* one is a statement, an operation, an item that is visited, or a few bytes that are searched */
    size_t bytes; /* all that is allocated on the way to the result */
} ts_jinja_limits;

#define TS_JINJA_LIMITS ((ts_jinja_limits){.steps = 30 * 1000 * 1000, .bytes = (size_t)256 << 20})

/* Both functions fail with "line N: ...": TS_UNSUPPORTED for Jinja that lies outside the part, and TS_INVALID for a
 * mistake, a limit that is passed, or the template's own raise_exception. */
ts_status ts_jinja_parse(const char *source, size_t bytes, ts_jinja **out);
void ts_jinja_destroy(ts_jinja *template); /* NULL is allowed */

typedef struct ts_jinja_input {
    const json_t *own;            /* an object of variables whose strings count as the template's; may be NULL */
    const json_t *data;           /* the same for the request's, which hide those of `own` */
    const char *const *own_words; /* strings in `data` that count as the template's all the same; NULL ends them */
    ts_jinja_limits limits;
} ts_jinja_input;

typedef struct ts_jinja_output {
    char *text; /* UTF-8, not terminated */
    size_t bytes;
    bool *from_data; /* [bytes]: false only for what the template or `own` spelled out */
} ts_jinja_output;

ts_status ts_jinja_render(const ts_jinja *template, const ts_jinja_input *input, ts_jinja_output *out);
void ts_jinja_output_free(ts_jinja_output *output); /* a zeroed one is allowed */

/* Appends what `value | tojson` gives. */
ts_status ts_jinja_write_json(const json_t *value, ts_buffer *out);

#endif
