/* An HTTP API is a table: a path, how its requests are parsed, and how its responses and errors are written. None of
 * that knows a socket, and any thread may call it. routes.c lists the APIs. */
#ifndef TS_DRAFTER_SVC_API_HTTP_API_H
#define TS_DRAFTER_SVC_API_HTTP_API_H

#include "common/rpc/messages/generate_messages.h"
#include "drafter_svc/api/http/json_writer.h"
#include "drafter_svc/api/http/output.h"
#include "drafter_svc/request/text_model.h"

#define TS_MODEL_NOT_FOUND "model_not_found"

/* Its message is the thread's error message. */
typedef struct ts_http_error {
    unsigned status;     /* HTTP's; 0 is no error */
    const char *code;    /* OpenAI's word for the fault, or NULL */
    const char *param;   /* NULL or empty if no one field is at fault */
    const char *methods; /* those that the path takes, for a 405 */
} ts_http_error;

/* How the response is to be given. */
typedef struct ts_response_form {
    bool streams, streams_usage;
    bool has_logprobs, has_token_ids;
    bool in_reasoning, finds_calls;
} ts_response_form;

typedef struct ts_http_request {
    ts_generate_request generate; /* It points into the buffers below. A max_tokens of 0 asks for no limit. */
    ts_response_form form;

    /* After a failure, these are as in ts_http_error. */
    char param[64];
    const char *code;

    ts_buffer prompt, stops, stop_text, stop_tokens, biases;
} ts_http_request;

static inline void ts_http_request_free(ts_http_request *request) {
    ts_buffer_free(&request->prompt);
    ts_buffer_free(&request->stops);
    ts_buffer_free(&request->stop_text);
    ts_buffer_free(&request->stop_tokens);
    ts_buffer_free(&request->biases);
}

typedef struct ts_http_api {
    const char *path;

    /* Reads a body, down to the prompt's tokens. `default_seed` is for a request that gives none. Fails with
     * TS_NOT_FOUND for another model's name, and with TS_UNSUPPORTED for an option that would otherwise be ignored.
     * Free `out` whatever the outcome. */
    ts_status (*parse)(const ts_text_model *model, ts_rpc_text body, uint64_t default_seed, ts_http_request *out);

    /* The model and the request must outlive the response. Close it whatever the outcome; NULL is allowed there. */
    ts_status (*open)(const ts_text_model *model, const ts_http_request *request, uint64_t id, void **response);
    void (*close)(void *response);

    /* For a stream, writes the events that the delta calls for, if any; after a failure, all but the error itself.
     * Otherwise the delta is the whole result. */
    void (*write)(void *response, const ts_output_delta *delta, ts_json_writer *out);
    /* Writes a whole body, or the last event of a stream that has begun. */
    void (*write_error)(ts_json_writer *out, ts_http_error error, bool in_stream);
} ts_http_api;

#endif
