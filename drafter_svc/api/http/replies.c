#include "drafter_svc/api/http/replies.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define JSON_TYPE "application/json"

const char *ts_http_header(const ts_http_visit *visit, const char *name) {
    return MHD_lookup_connection_value(visit->connection, MHD_HEADER_KIND, name);
}

/* People copy an origin from the address bar, with a slash at its end. */
static const char *allowed_origin(const ts_http_visit *visit) {
    const char *origin = ts_http_header(visit, MHD_HTTP_HEADER_ORIGIN);
    const ts_option_strings *allowed = visit->server->cors_origins;
    for (int i = 0; origin != NULL && i < allowed->count; i++) {
        const char *each = allowed->values[i];
        size_t bytes = strlen(origin);
        if (strcmp(each, "*") == 0) {
            return each;
        }
        if (strncasecmp(each, origin, bytes) == 0 && each[bytes + (each[bytes] == '/')] == '\0') {
            return origin;
        }
    }
    return NULL;
}

static enum MHD_Result queue(const ts_http_visit *visit, unsigned status, const char *methods,
                             struct MHD_Response *response) {
    if (response == NULL) {
        return MHD_NO;
    }
    MHD_add_response_header(response, TS_REQUEST_ID_HEADER, visit->request_id);
    MHD_add_response_header(response, "Request-Id", visit->request_id); /* where Anthropic's clients look */
    if (visit->server->cors_origins->count > 0) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_VARY, MHD_HTTP_HEADER_ORIGIN);
    }
    const char *origin = allowed_origin(visit);
    if (origin != NULL) {
        MHD_add_response_header(response, "Access-Control-Allow-Origin", origin);
        MHD_add_response_header(response, "Access-Control-Expose-Headers", TS_REQUEST_ID_HEADER ", Request-Id");
    }
    return ts_http_respond(visit->connection, status, methods, response);
}

enum MHD_Result ts_http_queue(const ts_http_visit *visit, struct MHD_Response *response) {
    return queue(visit, MHD_HTTP_OK, NULL, response);
}

static struct MHD_Response *response_of(const char *type, ts_buffer *body, bool failed) {
    struct MHD_Response *response =
        failed ? NULL : MHD_create_response_from_buffer(body->bytes, body->data, MHD_RESPMEM_MUST_FREE);
    if (response != NULL) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
        *body = (ts_buffer){0};
    }
    ts_buffer_free(body);
    return response;
}

enum MHD_Result ts_http_refuse(const ts_http_visit *visit, ts_http_error error) {
    ts_json_writer json = {0};
    visit->api->write_error(NULL, error, &json);
    return queue(visit, error.status, error.methods, response_of(JSON_TYPE, &json.text, json.failed));
}

enum MHD_Result ts_http_send(const ts_http_visit *visit, const char *type, ts_buffer *body) {
    return ts_http_queue(visit, response_of(type, body, false));
}

enum MHD_Result ts_http_send_json(const ts_http_visit *visit, ts_json_writer *json) {
    return ts_http_queue(visit, response_of(JSON_TYPE, &json->text, json->failed));
}

bool ts_http_is_preflight(const ts_http_visit *visit, const char *method) {
    return strcmp(method, MHD_HTTP_METHOD_OPTIONS) == 0 && allowed_origin(visit) != NULL;
}

enum MHD_Result ts_http_answer_preflight(const ts_http_visit *visit) {
    struct MHD_Response *response = MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT);
    const char *headers = ts_http_header(visit, "Access-Control-Request-Headers");
    if (response != NULL) {
        MHD_add_response_header(response, "Access-Control-Allow-Methods", "GET, HEAD, POST");
        MHD_add_response_header(response, "Access-Control-Allow-Headers", headers != NULL ? headers : "Content-Type");
        MHD_add_response_header(response, "Access-Control-Max-Age", "600");
    }
    return queue(visit, MHD_HTTP_NO_CONTENT, NULL, response);
}
