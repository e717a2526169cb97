/* Errors in OpenAI's shape, and the sending of any whole JSON answer. */
#ifndef TS_DRAFTER_SVC_API_OPENAI_ERRORS_H
#define TS_DRAFTER_SVC_API_OPENAI_ERRORS_H

#include "common/net/http_listener.h"
#include "drafter_svc/api/http/json_writer.h"

/* Its message is the thread's error message. */
typedef struct ts_http_error {
    unsigned status;     /* HTTP's; 0 is no error */
    const char *code;    /* OpenAI's, or NULL */
    const char *param;   /* NULL or empty if no one field is at fault */
    const char *methods; /* those that the path takes, for a 405 */
} ts_http_error;

void ts_http_error_put(ts_json_writer *out, ts_http_error error);

enum MHD_Result ts_http_refuse(struct MHD_Connection *connection, ts_http_error error);

/* Sends it with status 200, and frees it. */
enum MHD_Result ts_http_send_json(struct MHD_Connection *connection, ts_json_writer *json);

#endif
