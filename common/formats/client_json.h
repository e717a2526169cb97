/* Parsing JSON that a client sent, within limits that bound the memory of its parsed form: three bytes of text can
 * become more than two hundred. */
#ifndef TS_COMMON_FORMATS_CLIENT_JSON_H
#define TS_COMMON_FORMATS_CLIENT_JSON_H

#include "common/formats/json.h"

enum {
    TS_MAX_JSON_VALUES = 1200000,    /* A prompt may be a million token ids. */
    TS_MAX_JSON_STRUCTURES = 300000, /* objects, lists and keys */
    TS_MAX_JSON_DEPTH = 128,
};

/* What one request has used so far. It starts as zeros, and JSON inside the request's strings adds to it. */
typedef struct ts_json_usage {
    size_t values, structures;
} ts_json_usage;

/* Adds the text to `usage` without parsing it, and fails with TS_EXHAUSTED, naming `origin` and the limit, as soon as
 * it passes one. Text that is not JSON may pass. */
ts_status ts_client_json_count(const char *text, size_t bytes, const char *origin, ts_json_usage *usage);

/* ts_client_json_count, and then ts_json_parse_with. */
ts_status ts_client_json_parse(const char *text, size_t bytes, size_t flags, const char *origin, ts_json_usage *usage,
                               json_t **out);

#endif
