/* Errors in OpenAI's shape. */
#ifndef TS_DRAFTER_SVC_API_OPENAI_ERRORS_H
#define TS_DRAFTER_SVC_API_OPENAI_ERRORS_H

#include "drafter_svc/api/http/api.h"

void ts_openai_write_error(ts_json_writer *out, ts_http_error error, bool in_stream);

#endif
