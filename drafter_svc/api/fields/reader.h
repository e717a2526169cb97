/* Reads the fields of a request's JSON body, and keeps track of which one is at fault and which are still unread. The
 * files beside this one read what several APIs have in common. */
#ifndef TS_DRAFTER_SVC_API_FIELDS_READER_H
#define TS_DRAFTER_SVC_API_FIELDS_READER_H

#include "common/chat/edit.h"
#include "common/formats/client_json.h"
#include "drafter_svc/api/http/api.h"
#include "drafter_svc/api/http/served_model.h"

typedef struct ts_http_input {
    const ts_served_model *served;
    ts_rpc_text body;
    uint64_t default_seed;
    int context;                    /* as in ts_http_request */
    bool (*has_gone)(void *client); /* as in ts_prompt_source */
    void *client;
} ts_http_input;

/* Fails with TS_NOT_FOUND for another model's name, and with TS_UNSUPPORTED for an option that would otherwise be
 * ignored. Free `out` whatever the outcome. */
ts_status ts_http_request_read(const ts_http_api *api, const ts_http_input *input, ts_http_request *out);

/* Only the first failure counts, and it is kept in *fields.status. */
typedef struct ts_request_reader {
    const ts_http_api *api;
    const ts_http_input *input;
    const ts_text_model *model;
    ts_json_fields fields;
    ts_json_usage usage;
    json_t *unread;       /* the members that nothing has asked for yet */
    json_t *made;         /* a list of what ts_reader_own has taken */
    size_t prompt_tokens; /* of all the choices so far */
    ts_http_request *request;
} ts_request_reader;

#define ts_reader_refuse(reader, ...) ts_json_refuse((reader)->fields, __VA_ARGS__)

/* Marks a field as read, and blames it for any failure from now until the next. Returns `key`. */
const char *ts_reader_field(ts_request_reader *reader, const char *key);

/* The same, but they give the value. It is NULL if that is absent, or after a failure. */
const json_t *ts_reader_value(ts_request_reader *reader, const char *key);
const json_t *ts_reader_list(ts_request_reader *reader, const char *key);
ts_json_fields ts_reader_object(ts_request_reader *reader, const char *key);

/* Takes the outcome of a call that sets its own message, and that was made only because nothing had failed. */
void ts_reader_note(ts_request_reader *reader, ts_status status);

/* Appends a list of ids as int32_t. */
void ts_reader_token_ids(ts_request_reader *reader, const json_t *list, ts_buffer *out);

static inline bool ts_reader_is_sound(const ts_request_reader *reader) {
    return *reader->fields.status == TS_OK;
}

/* Each reads a field that may be absent. */
float ts_reader_real(ts_request_reader *reader, const char *key, double min, double max, double fallback);
int ts_reader_whole(ts_request_reader *reader, const char *key, int min, int max, int fallback);
bool ts_reader_flag(ts_request_reader *reader, const char *key, bool fallback);

/* Appends to a buffer, unless something has failed. */
void ts_reader_keep(ts_request_reader *reader, ts_buffer *buffer, const void *data, size_t bytes);

/* Each takes over a value, which is NULL if making it failed, and returns it or NULL. The first keeps it until the
 * reading is over. */
json_t *ts_reader_own(ts_request_reader *reader, json_t *value);
json_t *ts_reader_push(ts_request_reader *reader, json_t *list, json_t *value);
json_t *ts_reader_set(ts_request_reader *reader, json_t *object, const char *key, json_t *value);

/* A member of any value, or NULL if it is absent or null. */
static inline json_t *ts_member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

/* The member "type", for messages. */
static inline const char *ts_type_name(const json_t *object) {
    const char *type = json_string_value(json_object_get(object, "type"));
    return type != NULL ? type : "";
}

#endif
