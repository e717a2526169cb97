/* The table of HTTP APIs. */
#ifndef TS_DRAFTER_SVC_API_APIS_H
#define TS_DRAFTER_SVC_API_APIS_H

#include "drafter_svc/api/http/api.h"

extern const ts_http_api TS_OPENAI_CHAT, TS_OPENAI_COMPLETIONS, TS_OPENAI_RESPONSES;
extern const ts_http_api TS_ANTHROPIC_MESSAGES, TS_ANTHROPIC_COUNT_TOKENS;
extern const ts_http_api TS_TOKENIZE, TS_DETOKENIZE;

/* NULL ends them. The first also gives the shape of errors on the paths that are no API's. */
extern const ts_http_api *const TS_HTTP_APIS[];

#endif
