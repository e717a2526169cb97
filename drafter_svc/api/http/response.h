/* The state of a response while it is written, whatever the API. A chat's output is sorted into parts here. */
#ifndef TS_DRAFTER_SVC_API_HTTP_RESPONSE_H
#define TS_DRAFTER_SVC_API_HTTP_RESPONSE_H

#include "common/chat/reply.h"
#include "drafter_svc/api/http/output.h"
#include "drafter_svc/api/http/request.h"

typedef struct ts_http_choice {
    int index;
    ts_output_delta delta; /* the latest */
    bool has_begun;        /* An earlier delta has been written. */
    ts_reply *reply;       /* a chat's, which has taken that delta; otherwise NULL */

    /* For a plain completion's log-probabilities, which say where each token's text starts. */
    ts_commit *decoder;
    size_t characters; /* so far */
} ts_http_choice;

typedef struct ts_http_response {
    const ts_tokenizer *tokenizer; /* or NULL */
    const ts_http_request *request;
    uint64_t id;
    long long created; /* Unix time */
    int events;        /* for the API to count what it has written */
    int choice_count;
    ts_http_choice choices[];
} ts_http_response;

/* A prompt counts once, however many choices it has. */
typedef struct ts_http_usage {
    size_t prompt_tokens, cached_tokens, completion_tokens, reasoning_tokens;
} ts_http_usage;

/* The tokenizer and the request must outlive the response. Destroy it whatever the outcome; NULL is allowed there. */
ts_status ts_http_response_create(const ts_tokenizer *tokenizer, const ts_http_request *request, uint64_t id,
                                  ts_http_response **out);
void ts_http_response_destroy(ts_http_response *response);

/* Takes over the choice's next delta. Fails only if memory runs out. */
ts_status ts_http_choice_take(ts_http_choice *choice, ts_output_delta delta);

ts_http_usage ts_http_response_usage(const ts_http_response *response);

static inline bool ts_http_choice_is_complete(const ts_http_choice *choice) {
    return choice->delta.last && choice->delta.failure == 0;
}

static inline bool ts_http_choice_has_calls(const ts_http_choice *choice) {
    return choice->reply != NULL && ts_reply_summarise(choice->reply).call_count > 0;
}

#endif
