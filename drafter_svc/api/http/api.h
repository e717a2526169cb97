/* An HTTP API is a table: a path, how its requests are read, and how its responses and errors are written. None of
 * that knows a socket, and any thread may call it. apis.c lists them. */
#ifndef TS_DRAFTER_SVC_API_HTTP_API_H
#define TS_DRAFTER_SVC_API_HTTP_API_H

#include "drafter_svc/api/http/response.h"

/* Its message is the thread's error message. */
typedef struct ts_http_error {
    unsigned status;     /* HTTP's; 0 is no error */
    const char *code;    /* OpenAI's word for the fault, or NULL */
    const char *param;   /* NULL or empty if no one field is at fault */
    const char *methods; /* those that the path takes, for a 405 */
} ts_http_error;

struct ts_request_reader;

typedef struct ts_http_api {
    const char *path;
    const char *noun; /* for its requests, in messages */

    /* Reads a body's fields into the request, down to the prompts' tokens. */
    void (*read)(struct ts_request_reader *reader);

    /* Writes a choice's latest delta. For a stream that is any events that it calls for; after a failure, all but the
     * error itself. Otherwise the delta is the choice's whole result, and the choices come in order. It is NULL for an
     * API that generates nothing, whose `read` leaves the response in the request. */
    void (*write)(ts_http_response *response, ts_http_choice *choice, ts_json_writer *out);
    /* Comes once all the choices are complete. */
    void (*finish)(ts_http_response *response, ts_json_writer *out);

    /* Writes a whole body if `stream` is NULL, and otherwise the last event of that response. */
    void (*write_error)(ts_http_response *stream, ts_http_error error, ts_json_writer *out);
} ts_http_api;

#endif
