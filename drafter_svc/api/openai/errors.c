#include "drafter_svc/api/openai/errors.h"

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

void ts_openai_write_error(ts_http_response *stream, ts_http_error error, ts_json_writer *out) {
    ts_json_put(out, "%s{\"error\":{", stream != NULL ? "data: " : "");
    ts_json_put_error_message(out);
    ts_json_put_string_member(out, "type", type_of(error.status));
    ts_json_put_string_member(out, "param", error.param);
    ts_json_put_string_member(out, "code", error.code);
    ts_json_put(out, "}}%s", stream != NULL ? "\n\n" : "");
}
