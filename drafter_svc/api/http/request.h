/* A request as any HTTP API has read it: its prompts, what they share, and the form of the response. Each prompt has
 * the same number of choices, and each choice is one request to the scheduler. */
#ifndef TS_DRAFTER_SVC_API_HTTP_REQUEST_H
#define TS_DRAFTER_SVC_API_HTTP_REQUEST_H

#include "common/chat/offer.h"
#include "common/grammar/grammar.h"
#include "common/rpc/messages/generate_messages.h"
#include "drafter_svc/api/http/json_writer.h"

typedef struct ts_response_form {
    bool streams, streams_usage, streams_running_usage;
    bool has_logprobs, has_token_ids, echoes;
} ts_response_form;

typedef struct ts_http_prompt {
    int32_t *ids; /* its own */
    size_t count;
    bool has_added_lead; /* The first is the tokenizer's leading token, and no part of the client's text. */
} ts_http_prompt;

typedef struct ts_http_request {
    /* It has no prompt, and points into the buffers below. A max_tokens of 0 asks for no limit. */
    ts_generate_request generate;
    ts_buffer prompts; /* ts_http_prompt */
    int choices_a_prompt;
    bool has_seed;
    bool after_reasoning; /* as in ts_prompt */
    size_t given_stops;   /* the stop strings that are the client's, which come first */
    int context;          /* the most tokens that a prompt and its output can come to */

    const char *grammar_key; /* the field to blame if generate.grammar_source does not compile */

    const char *model_name; /* the served model's own copy */
    ts_response_form form;
    ts_tool_offer offer;
    /* For an API that generates nothing, the response. Otherwise any members that the response repeats. */
    ts_json_writer json;

    /* After a failure, the first two are as in ts_http_error. */
    char param[64];
    const char *code;
    bool param_is_unknown; /* It is the client's own word, so it stays out of the log. */

    ts_buffer stops, stop_text, stop_tokens, biases, cache_salt, grammar_text;
    int32_t *prediction;
} ts_http_request;

void ts_http_request_free(ts_http_request *request);

/* Gives a request that has been read its grammar, if it has a source for one. That can take seconds. */
ts_status ts_http_request_compile(ts_http_request *request, ts_grammar_compiler *compiler);

int ts_http_request_choices(const ts_http_request *request);
const ts_http_prompt *ts_http_request_prompt(const ts_http_request *request, int choice);

/* One choice's request to the scheduler, which points into this one. */
ts_generate_request ts_http_request_for_choice(const ts_http_request *request, int choice);

#endif
