/* What every API that generates reads alike: sampling, the seed, limits, stops and streaming. */
#ifndef TS_DRAFTER_SVC_API_FIELDS_SETTINGS_H
#define TS_DRAFTER_SVC_API_FIELDS_SETTINGS_H

#include "drafter_svc/api/fields/reader.h"

/* `stop_key` is the API's name for the stop strings. The limit on tokens is left to the caller. */
void ts_read_settings(ts_request_reader *reader, const char *stop_key);

/* Replaces the request's limit, if the field is there. 0 asks for no tokens. */
void ts_read_max_tokens(ts_request_reader *reader, const char *key);

#endif
