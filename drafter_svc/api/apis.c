#include "drafter_svc/api/apis.h"

const ts_http_api *const TS_HTTP_APIS[] = {&TS_OPENAI_CHAT,
                                           &TS_OPENAI_COMPLETIONS,
                                           &TS_OPENAI_RESPONSES,
                                           &TS_ANTHROPIC_MESSAGES,
                                           &TS_ANTHROPIC_COUNT_TOKENS,
                                           &TS_TOKENIZE,
                                           &TS_DETOKENIZE,
                                           NULL};
