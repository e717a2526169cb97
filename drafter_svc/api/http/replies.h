/* Queues responses, with the headers that all of them have: the request's id, and CORS. */
#ifndef TS_DRAFTER_SVC_API_HTTP_REPLIES_H
#define TS_DRAFTER_SVC_API_HTTP_REPLIES_H

#include "drafter_svc/api/http/server.h"

#define TS_REQUEST_ID_HEADER "X-Request-Id"

/* Queues it with status 200. It takes over the response, which is NULL if making it failed. */
enum MHD_Result ts_http_queue(const ts_http_visit *visit, struct MHD_Response *response);

/* Sends the error in the API's shape. */
enum MHD_Result ts_http_refuse(const ts_http_visit *visit, ts_http_error error);

/* Both send with status 200, and leave the buffer empty. */
enum MHD_Result ts_http_send(const ts_http_visit *visit, const char *type, ts_buffer *body);
enum MHD_Result ts_http_send_json(const ts_http_visit *visit, ts_json_writer *json);

/* Whether this is a browser's question before a request, from an origin that is allowed; and the answer to that. */
bool ts_http_is_preflight(const ts_http_visit *visit, const char *method);
enum MHD_Result ts_http_answer_preflight(const ts_http_visit *visit);

/* A header's value, or NULL. */
const char *ts_http_header(const ts_http_visit *visit, const char *name);

#endif
