#include "drafter_svc/api/openai/errors.h"

#include "common/rpc/text.h"

static const char *type_of(unsigned status) {
    switch (status) {
    case MHD_HTTP_UNAUTHORIZED:
        return "authentication_error";
    case MHD_HTTP_TOO_MANY_REQUESTS:
        return "rate_limit_error";
    default:
        return status < MHD_HTTP_INTERNAL_SERVER_ERROR ? "invalid_request_error" : "server_error";
    }
}

static void put_member(ts_json_writer *out, const char *key, const char *string) {
    ts_json_put_comma(out);
    ts_json_put(out, "\"%s\":", key);
    if (string != NULL && string[0] != '\0') {
        ts_json_put_string(out, string);
    } else {
        ts_json_put(out, "null");
    }
}

void ts_http_error_put(ts_json_writer *out, ts_http_error error) {
    char message[1024];
    ts_rpc_text_repair(ts_rpc_text_of(ts_error_message()), message, sizeof message);
    ts_json_put(out, "{\"error\":{");
    put_member(out, "message", message);
    put_member(out, "type", type_of(error.status));
    put_member(out, "param", error.param);
    put_member(out, "code", error.code);
    ts_json_put(out, "}}");
}

static enum MHD_Result send_with(struct MHD_Connection *connection, unsigned status, const char *methods,
                                 ts_json_writer *json) {
    enum MHD_Result result = json->failed ? MHD_NO
                                          : ts_http_respond(connection, status, "application/json", methods,
                                                            json->text.data, json->text.bytes);
    ts_buffer_free(&json->text);
    return result;
}

enum MHD_Result ts_http_refuse(struct MHD_Connection *connection, ts_http_error error) {
    ts_json_writer json = {0};
    ts_http_error_put(&json, error);
    return send_with(connection, error.status, error.methods, &json);
}

enum MHD_Result ts_http_send_json(struct MHD_Connection *connection, ts_json_writer *json) {
    return send_with(connection, MHD_HTTP_OK, NULL, json);
}
