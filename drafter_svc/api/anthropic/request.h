/* Reads a request to Anthropic's Messages API. */
#ifndef TS_DRAFTER_SVC_API_ANTHROPIC_REQUEST_H
#define TS_DRAFTER_SVC_API_ANTHROPIC_REQUEST_H

#include "drafter_svc/api/fields/reader.h"

/* As in ts_http_api. */
void ts_anthropic_read(ts_request_reader *reader);

#endif
