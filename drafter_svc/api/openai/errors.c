#include "drafter_svc/api/openai/errors.h"

#include "common/rpc/text.h"

#include <microhttpd.h>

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

void ts_openai_write_error(ts_json_writer *out, ts_http_error error, bool in_stream) {
    char message[1024];
    ts_rpc_text_repair(ts_rpc_text_of(ts_error_message()), message, sizeof message);
    ts_json_put(out, "%s{\"error\":{", in_stream ? "data: " : "");
    put_member(out, "message", message);
    put_member(out, "type", type_of(error.status));
    put_member(out, "param", error.param);
    put_member(out, "code", error.code);
    ts_json_put(out, "}}%s", in_stream ? "\n\n" : "");
}
