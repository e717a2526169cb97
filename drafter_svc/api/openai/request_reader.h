/* What the files of the request reader share: ask.c reads the settings, ask_prompt.c makes the prompt, and ask_others.c
 * judges the fields that neither knows. */
#ifndef TS_DRAFTER_SVC_API_OPENAI_REQUEST_READER_H
#define TS_DRAFTER_SVC_API_OPENAI_REQUEST_READER_H

#include "common/formats/json.h"
#include "drafter_svc/api/openai/request.h"

/* Only the first failure counts, and it is kept in *fields.status. */
typedef struct ts_asking {
    const ts_text_model *model;
    ts_json_fields fields;
    json_t *unread; /* the members that nothing has asked for yet */
    ts_http_request *ask;
} ts_asking;

/* Marks a field as read, and blames it for any failure from now until the next. Returns `key`. */
const char *ts_asking_field(ts_asking *asking, const char *key);

/* The same, but it gives the value: NULL if that is absent, or after a failure. */
const json_t *ts_asking_value(ts_asking *asking, const char *key);

/* Takes the outcome of a call that sets its own message, and that was made only because nothing had failed. */
void ts_asking_note(ts_asking *asking, ts_status status);

/* Appends a list of ids as int32_t. */
void ts_asking_token_ids(ts_asking *asking, const json_t *list, ts_buffer *out);

static inline bool ts_asking_is_sound(const ts_asking *asking) {
    return *asking->fields.status == TS_OK;
}

/* Refuses any unread field but those that ask for nothing. */
void ts_asking_read_others(ts_asking *asking);

/* Comes last, and calls ts_asking_read_others before its own slow work. */
void ts_asking_read_prompt(ts_asking *asking);

#endif
