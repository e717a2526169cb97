/* A request's news as OpenAI's objects: one whole answer, or a stream of server-sent events. It knows no socket. */
#ifndef TS_DRAFTER_SVC_API_OPENAI_RESPONSE_H
#define TS_DRAFTER_SVC_API_OPENAI_RESPONSE_H

#include "common/chat/reply.h"
#include "drafter_svc/api/http/json_writer.h"
#include "drafter_svc/api/http/output.h"
#include "drafter_svc/api/openai/request.h"

typedef struct ts_http_response {
    const ts_text_model *model;
    const ts_http_request *ask;
    uint64_t id;
    long long created; /* Unix time */
    bool begun;
    ts_reply *reply; /* for a chat */

    /* For a completion's log-probabilities. */
    ts_commit *decoder;
    size_t characters; /* so far */
    ts_buffer offsets; /* size_t: one for each token of the latest news */
} ts_http_response;

/* The model and the ask must outlive it. Close it whatever the outcome. */
ts_status ts_http_response_open(ts_http_response *answer, const ts_text_model *model, const ts_http_request *ask,
                                uint64_t id);
void ts_http_response_close(ts_http_response *answer);

/* For a stream, puts the events that the news calls for, if any. After a failure those are all but the error itself.
 * Otherwise the news is the whole result. */
void ts_http_response_put(ts_http_response *answer, const ts_output_delta *news, ts_json_writer *out);

#endif
