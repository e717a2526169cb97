/* Reads the body of a request for a completion or a chat completion, down to the prompt's tokens. It knows no socket,
 * and any thread may call it. */
#ifndef TS_DRAFTER_SVC_API_OPENAI_REQUEST_H
#define TS_DRAFTER_SVC_API_OPENAI_REQUEST_H

#include "common/base/buffer.h"
#include "common/rpc/messages/generate_messages.h"
#include "drafter_svc/request/text_model.h"

/* How the answer is to be given. */
typedef struct ts_answer_form {
    bool is_chat;
    bool streams, streams_usage;
    bool has_logprobs, has_token_ids;
    bool in_reasoning, finds_calls;
} ts_answer_form;

typedef struct ts_http_request {
    ts_generate_request generate; /* it points into the buffers below; a max_tokens of 0 asks for no limit */
    ts_answer_form form;

    /* After a failure: the field at fault, which may be empty, and OpenAI's code for the fault, or NULL. */
    char param[64];
    const char *code;

    ts_buffer prompt, stops, stop_text, stop_tokens, biases;
} ts_http_request;

/* `default_seed` is for a request that gives none. Fails with TS_NOT_FOUND for another model's name, and with
 * TS_UNSUPPORTED for an option that would otherwise be ignored. Free `out` whatever the outcome. */
ts_status ts_http_request_read(const ts_text_model *model, bool is_chat, const char *body, size_t bytes,
                               uint64_t default_seed, ts_http_request *out);
void ts_http_request_free(ts_http_request *ask);

#define TS_MODEL_NOT_FOUND "model_not_found"

#endif
