/* Sends the responses that are not streamed. */
#ifndef TS_DRAFTER_SVC_API_HTTP_REPLIES_H
#define TS_DRAFTER_SVC_API_HTTP_REPLIES_H

#include "common/net/http_listener.h"
#include "drafter_svc/api/http/api.h"

/* Sends the error in the API's shape. */
enum MHD_Result ts_http_refuse(struct MHD_Connection *connection, const ts_http_api *api, ts_http_error error);

/* Sends the JSON with status 200, and frees it. */
enum MHD_Result ts_http_send_json(struct MHD_Connection *connection, ts_json_writer *json);

#endif
