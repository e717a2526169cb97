/* What the responses to a completion and a chat completion share: the object around the choices, usage, and server-sent
 * events. */
#ifndef TS_DRAFTER_SVC_API_OPENAI_RESPONSE_H
#define TS_DRAFTER_SVC_API_OPENAI_RESPONSE_H

#include "drafter_svc/api/http/api.h"

typedef struct ts_openai_shape {
    const char *id_prefix, *object, *chunk_object;
} ts_openai_shape;

/* A choice's own members go between these two. In a stream they make one event. The choice's log-probabilities are the
 * caller's to write. Without `has_delta`, the event holds nothing of the latest delta. */
void ts_openai_begin_choice(const ts_openai_shape *shape, ts_http_response *response, const ts_http_choice *choice,
                            ts_json_writer *out);
void ts_openai_end_choice(const ts_http_response *response, const ts_http_choice *choice, bool has_delta,
                          ts_json_writer *out);

/* Whether the latest delta has to be written even if it has no text. */
bool ts_openai_shows_delta(const ts_http_response *response, const ts_http_choice *choice);

/* As in ts_http_api. */
void ts_openai_finish(const ts_openai_shape *shape, ts_http_response *response, ts_json_writer *out);

#endif
