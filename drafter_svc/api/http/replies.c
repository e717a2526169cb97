#include "drafter_svc/api/http/replies.h"

static enum MHD_Result send_with(struct MHD_Connection *connection, unsigned status, const char *methods,
                                 ts_json_writer *json) {
    enum MHD_Result result = json->failed ? MHD_NO
                                          : ts_http_respond(connection, status, "application/json", methods,
                                                            json->text.data, json->text.bytes);
    ts_buffer_free(&json->text);
    return result;
}

enum MHD_Result ts_http_refuse(struct MHD_Connection *connection, const ts_http_api *api, ts_http_error error) {
    ts_json_writer json = {0};
    api->write_error(&json, error, false);
    return send_with(connection, error.status, error.methods, &json);
}

enum MHD_Result ts_http_send_json(struct MHD_Connection *connection, ts_json_writer *json) {
    return send_with(connection, MHD_HTTP_OK, NULL, json);
}
