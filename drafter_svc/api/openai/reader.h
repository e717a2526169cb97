/* Reads the fields of a request's JSON body, and keeps track of which one is at fault and which are still unread. */
#ifndef TS_DRAFTER_SVC_API_OPENAI_READER_H
#define TS_DRAFTER_SVC_API_OPENAI_READER_H

#include "common/formats/json.h"
#include "drafter_svc/api/http/api.h"

/* Only the first failure counts, and it is kept in *fields.status. */
typedef struct ts_request_reader {
    const ts_text_model *model;
    ts_json_fields fields;
    json_t *unread; /* the members that nothing has asked for yet */
    ts_http_request *request;
} ts_request_reader;

/* Marks a field as read, and blames it for any failure from now until the next. Returns `key`. */
const char *ts_reader_field(ts_request_reader *reader, const char *key);

/* The same, but it gives the value: NULL if that is absent, or after a failure. */
const json_t *ts_reader_value(ts_request_reader *reader, const char *key);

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
bool ts_reader_flag(ts_request_reader *reader, const char *key);

/* Appends to a buffer, unless something has failed. */
void ts_reader_keep(ts_request_reader *reader, ts_buffer *buffer, const void *data, size_t bytes);

/* Refuses any unread field but those that ask for nothing. `noun` says what kind of request this is. It is in unread.c.
 */
void ts_reader_refuse_unread(ts_request_reader *reader, const char *noun);

#endif
