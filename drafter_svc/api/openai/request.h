/* What a completion and a chat completion read alike, beyond the settings of every API. */
#ifndef TS_DRAFTER_SVC_API_OPENAI_REQUEST_H
#define TS_DRAFTER_SVC_API_OPENAI_REQUEST_H

#include "drafter_svc/api/fields/constraint.h"

/* A `default_max_tokens` of 0 is no limit. */
void ts_openai_read(ts_request_reader *reader, int default_max_tokens, ts_answer_format *format);

/* Reads how many alternatives each token is to have. */
void ts_openai_read_alternatives(ts_request_reader *reader, const char *key);

#endif
