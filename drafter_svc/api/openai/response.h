/* What the responses of OpenAI's endpoints share: the object around a choice, usage, and server-sent events. */
#ifndef TS_DRAFTER_SVC_API_OPENAI_RESPONSE_H
#define TS_DRAFTER_SVC_API_OPENAI_RESPONSE_H

#include "common/chat/reply.h"
#include "drafter_svc/api/http/api.h"

typedef struct ts_openai_response ts_openai_response;

/* What one endpoint writes in its own way. */
typedef struct ts_openai_shape {
    const char *id_prefix, *object, *chunk_object;
    const char *opening_choice; /* the JSON of a choice with which a stream starts, or NULL */
    size_t bytes;               /* of the endpoint's own struct, whose first member is the response */
    void (*release)(ts_openai_response *response);

    /* Takes in the next delta, and says whether that gave anything to show. */
    ts_status (*digest)(ts_openai_response *response, const ts_commit_chunk *chunk, bool last, bool *has_text);
    /* These write the latest delta: a choice's member for its text, and the value of its log-probabilities. */
    void (*put_text)(const ts_openai_response *response, const ts_output_delta *delta, ts_json_writer *out);
    void (*put_logprobs)(const ts_openai_response *response, const ts_output_delta *delta, ts_json_writer *out);
} ts_openai_shape;

struct ts_openai_response {
    const ts_openai_shape *shape;
    const ts_text_model *model;
    const ts_http_request *request;
    uint64_t id;
    long long created; /* Unix time */
    bool begun;
    const ts_reply_parts *reply; /* what has been found in a chat's output; otherwise NULL */
};

/* As in ts_http_api. The endpoint's own members start as zeros. */
ts_status ts_openai_open(const ts_openai_shape *shape, const ts_text_model *model, const ts_http_request *request,
                         uint64_t id, void **response);
void ts_openai_close(void *response);
void ts_openai_write(void *context, const ts_output_delta *delta, ts_json_writer *out);

void ts_openai_put_text_member(ts_json_writer *out, const char *key, const ts_buffer *text);

#endif
