/* Adds prompts to a request, through the one path to token ids. These do nothing once something has failed. */
#ifndef TS_DRAFTER_SVC_API_FIELDS_PROMPTS_H
#define TS_DRAFTER_SVC_API_FIELDS_PROMPTS_H

#include "drafter_svc/api/fields/reader.h"
#include "drafter_svc/api/prompt.h"

enum {
    TS_MAX_CHOICES = 256 /* of all a request's prompts */
};

/* For an API that generates, it must fit the context. One that only counts may go well beyond. */
void ts_add_prompt(ts_request_reader *reader, ts_prompt_source source);

/* How a plain prompt's text is to be read. */
typedef struct ts_text_reading {
    bool parse_special, adds_leading_token;
    bool is_said; /* The request chose parse_special itself. */
} ts_text_reading;

ts_text_reading ts_read_text_reading(ts_request_reader *reader);
void ts_add_text_prompt(ts_request_reader *reader, const json_t *text, ts_text_reading reading);

#endif
