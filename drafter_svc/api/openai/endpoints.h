/* OpenAI's endpoints, as entries for the table of HTTP APIs. */
#ifndef TS_DRAFTER_SVC_API_OPENAI_ENDPOINTS_H
#define TS_DRAFTER_SVC_API_OPENAI_ENDPOINTS_H

#include "drafter_svc/api/http/api.h"

extern const ts_http_api TS_OPENAI_CHAT, TS_OPENAI_COMPLETIONS;

#endif
