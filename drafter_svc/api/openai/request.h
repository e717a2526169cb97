/* The part of a request that OpenAI's endpoints share: the model, sampling parameters, limits and streaming. */
#ifndef TS_DRAFTER_SVC_API_OPENAI_REQUEST_H
#define TS_DRAFTER_SVC_API_OPENAI_REQUEST_H

#include "drafter_svc/api/openai/reader.h"
#include "drafter_svc/api/prompt.h"

/* What one endpoint reads in its own way. */
typedef struct ts_openai_fields {
    int default_max_tokens; /* 0 is no limit */
    /* Sets form.has_logprobs, and returns how many alternatives each token is to have, up to `most`. */
    int (*read_logprobs)(ts_request_reader *reader, int most);
    /* Comes last. It refuses the unread fields before its own slow work. */
    void (*read_prompt)(ts_request_reader *reader);
} ts_openai_fields;

/* As ts_http_api's `parse`. */
ts_status ts_openai_parse(const ts_openai_fields *endpoint, const ts_text_model *model, ts_rpc_text body,
                          uint64_t default_seed, ts_http_request *out);

/* Makes the request's prompt from the source, unless something has failed. */
void ts_openai_build_prompt(ts_request_reader *reader, const ts_prompt_source *source);

#endif
