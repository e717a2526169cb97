/* Helpers for building JSON, which return a status where Jansson gives NULL or -1. */
#ifndef TS_COMMON_CHAT_EDIT_H
#define TS_COMMON_CHAT_EDIT_H

#include "kernels/base/status.h"

#include <jansson.h>
#include <stdbool.h>
#include <string.h>

static inline ts_status ts_json_made(const json_t *value) {
    return value != NULL ? TS_OK : TS_FAIL(TS_EXHAUSTED, "out of memory for a conversation");
}

/* These two take over the caller's reference to `value`, which is NULL if making it failed. */
static inline ts_status ts_json_set(json_t *object, const char *key, json_t *value) {
    return json_object_set_new(object, key, value) == 0 ? TS_OK : ts_json_made(NULL);
}

static inline ts_status ts_json_push(json_t *list, json_t *value) {
    return json_array_append_new(list, value) == 0 ? TS_OK : ts_json_made(NULL);
}

static inline bool ts_json_is_word(const json_t *value, const char *word) {
    return json_is_string(value) && json_string_length(value) == strlen(word) &&
           strcmp(json_string_value(value), word) == 0;
}

static inline bool ts_json_field_is(const json_t *object, const char *key, const char *word) {
    return ts_json_is_word(json_object_get(object, key), word);
}

#endif
