/* Reading JSON files, and typed fields from them, on Jansson. Every number is held as a double, so 32.0 reads as 32
 * and a 31-digit integer does no harm. A field that is null counts as absent. What a client sends goes through
 * client_json.h. */
#ifndef TS_COMMON_FORMATS_JSON_H
#define TS_COMMON_FORMATS_JSON_H

#include "kernels/base/status.h"

#include <jansson.h>
#include <stdbool.h>

/* Both give an object, which the caller releases with json_decref. `origin` names the text in errors. A file is read by
 * ts_saved_text_read, and its NaN and Infinity read as strings. */
ts_status ts_json_parse(const char *text, size_t bytes, const char *origin, json_t **out);
ts_status ts_json_load(const char *path, json_t **out);

/* With Jansson's own flags, in place of the one that makes every number a double. */
ts_status ts_json_parse_with(const char *text, size_t bytes, size_t flags, const char *origin, json_t **out);

/* Reads the fields of one object. The first failure goes to *status, with a message that names the file and the key.
 * Later reads return their fallback, or else `min`, 0 or "", and leave that failure alone, so a parser checks once. */
typedef struct ts_json_fields {
    const json_t *object; /* NULL reads as an empty object */
    const char *file;
    ts_status *status;
} ts_json_fields;

/* Fails the read, unless it has failed already, with the message "FILE: ...". */
void ts_json_refuse(ts_json_fields fields, ts_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

const json_t *ts_json_get(ts_json_fields fields, const char *key);    /* NULL if absent */
ts_json_fields ts_json_child(ts_json_fields fields, const char *key); /* its object is NULL if absent */
const json_t *ts_json_list(ts_json_fields fields, const char *key);   /* NULL if absent */
/* An object in a list of the same file. Its object is NULL if the list has no such index. */
ts_json_fields ts_json_element(ts_json_fields fields, const json_t *list, size_t index);

int ts_json_int(ts_json_fields fields, const char *key, int min, int max);
int ts_json_int_or(ts_json_fields fields, const char *key, int min, int max, int fallback);
double ts_json_number_or(ts_json_fields fields, const char *key, double min, double max, double fallback);
bool ts_json_bool_or(ts_json_fields fields, const char *key, bool fallback);
const char *ts_json_string_or(ts_json_fields fields, const char *key, const char *fallback);

/* Reads a list of integers, or a lone integer as a list of one. Returns how many: 0 if absent. */
int ts_json_ints(ts_json_fields fields, const char *key, int min, int max, int *out, int capacity);

#endif
