/* Reads a request to the Responses API. Nothing is stored, so each request holds its whole conversation. */
#ifndef TS_DRAFTER_SVC_API_OPENAI_RESPONSES_REQUEST_H
#define TS_DRAFTER_SVC_API_OPENAI_RESPONSES_REQUEST_H

#include "drafter_svc/api/fields/reader.h"

/* As in ts_http_api. It leaves the start of the response's object in the request's `json`. */
void ts_responses_read(ts_request_reader *reader);

#endif
