/* Errors in OpenAI's shape. */
#ifndef TS_DRAFTER_SVC_API_OPENAI_ERRORS_H
#define TS_DRAFTER_SVC_API_OPENAI_ERRORS_H

#include "drafter_svc/api/http/api.h"

/* As in ts_http_api. */
void ts_openai_write_error(ts_http_response *stream, ts_http_error error, ts_json_writer *out);

#endif
