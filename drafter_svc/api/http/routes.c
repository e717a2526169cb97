/* The HTTP router: checks a request's token, finds its path, and receives its body. */
#include "common/base/log.h"
#include "common/rpc/codes.h"
#include "drafter_svc/api/apis.h"
#include "drafter_svc/api/http/pages.h"
#include "drafter_svc/api/http/replies.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>

enum {
    MAX_HELD_BYTES = 192 << 20, /* of all the bodies that have not been read yet */
    /* Bodies beyond this leave the last quarter of that to the others. */
    LARGE_BODY_BYTES = 1 << 20,
    /* A refused body is received and dropped up to this size. Closing with bytes unread resets the connection, and the
     * client may then never see why. */
    MAX_DROPPED_BYTES = 64 << 20,
};

typedef struct arrival {
    ts_http_visit visit;
    bool is_for_api, is_preflight;
    const ts_http_page *page; /* or NULL */
    ts_http_body body;
    size_t received_bytes;
    ts_http_error error; /* once it is refused; nothing else sets this thread's message until that is sent */
} arrival;

static bool is_path(const char *path, const char *known) {
    size_t bytes = strlen(known);
    return strncmp(path, known, bytes) == 0 && path[bytes + (path[bytes] == '/')] == '\0';
}

static void find_route(arrival *self, const char *path) {
    self->visit.api = TS_HTTP_APIS[0];
    for (const ts_http_api *const *api = TS_HTTP_APIS; *api != NULL; api++) {
        if (is_path(path, (*api)->path)) {
            self->visit.api = *api;
            self->is_for_api = true;
        }
    }
    for (const ts_http_page *page = TS_HTTP_PAGES; page->path != NULL && self->page == NULL; page++) {
        if (page->is_prefix ? strncmp(path, page->path, strlen(page->path)) == 0 : is_path(path, page->path)) {
            self->page = page;
        }
    }
}

static ts_http_error unknown_path(const char *path) {
    char known[512] = "";
    for (const ts_http_api *const *api = TS_HTTP_APIS; *api != NULL; api++) {
        snprintf(known + strlen(known), sizeof known - strlen(known), ", %s", (*api)->path);
    }
    for (const ts_http_page *page = TS_HTTP_PAGES; page->path != NULL; page++) {
        if (!page->is_prefix) {
            snprintf(known + strlen(known), sizeof known - strlen(known), ", %s", page->path);
        }
    }
    ts_error_set("there is no %.200s; this port serves %s", path, known + strlen(", "));
    return (ts_http_error){.status = MHD_HTTP_NOT_FOUND, .code = "unknown_url"};
}

/* The client's own id goes into the log and a header, so it is cut short, and keeps only harmless characters. */
static void name_request(ts_http_visit *visit) {
    static const char KEPT[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_.:/+=@";
    const char *given = ts_http_header(visit, TS_REQUEST_ID_HEADER);
    if (given == NULL || given[0] == '\0') {
        snprintf(visit->request_id, sizeof visit->request_id, "%016" PRIx64, visit->drawn.id);
        return;
    }
    snprintf(visit->request_id, sizeof visit->request_id, "%s", given);
    for (char *at = visit->request_id; *at != '\0'; at++) {
        *at = (char)(strchr(KEPT, *at) != NULL ? *at : '_');
    }
}

static size_t declared_bytes(const ts_http_visit *visit) {
    const char *length = ts_http_header(visit, MHD_HTTP_HEADER_CONTENT_LENGTH);
    return length != NULL ? strtoull(length, NULL, 10) : 0;
}

static ts_http_error too_large(void) {
    ts_error_set("the body exceeds the limit of %d bytes", TS_MAX_BODY_BYTES);
    return (ts_http_error){.status = MHD_HTTP_CONTENT_TOO_LARGE};
}

static ts_http_error check_headers(const arrival *self, const char *path, const char *method) {
    const ts_http_visit *visit = &self->visit;
    if (self->is_preflight) {
        return (ts_http_error){0};
    }
    if ((self->page == NULL || !self->page->is_public) &&
        ts_http_admit(visit->server->access, visit->connection) != TS_OK) {
        return (ts_http_error){.status = MHD_HTTP_UNAUTHORIZED, .code = "invalid_api_key"};
    }
    if (!self->is_for_api && self->page == NULL) {
        return unknown_path(path);
    }
    bool gets = strcmp(method, MHD_HTTP_METHOD_GET) == 0 || strcmp(method, MHD_HTTP_METHOD_HEAD) == 0;
    if (self->is_for_api ? strcmp(method, MHD_HTTP_METHOD_POST) != 0 : !gets) {
        const char *methods = self->is_for_api ? "POST" : "GET, HEAD";
        ts_error_set("%.200s takes %s", path, methods);
        return (ts_http_error){.status = MHD_HTTP_METHOD_NOT_ALLOWED, .methods = methods};
    }
    const char *encoding = ts_http_header(visit, MHD_HTTP_HEADER_CONTENT_ENCODING);
    if (encoding != NULL && strcasecmp(encoding, "identity") != 0) {
        ts_error_set("Content-Encoding is not supported; send the body uncompressed");
        return (ts_http_error){.status = MHD_HTTP_UNSUPPORTED_MEDIA_TYPE};
    }
    return declared_bytes(visit) > TS_MAX_BODY_BYTES ? too_large() : (ts_http_error){0};
}

static void drop_body(arrival *self) {
    self->visit.server->body_bytes -= self->body.bytes;
    ts_http_body_free(&self->body);
}

static void receive(arrival *self, const char *piece, size_t bytes) {
    ts_http_server *server = self->visit.server;
    self->received_bytes += bytes;
    if (self->error.status != 0 || !self->is_for_api || self->is_preflight) {
        return;
    }
    bool is_large = self->received_bytes > LARGE_BODY_BYTES || declared_bytes(&self->visit) > LARGE_BODY_BYTES;
    size_t room = is_large ? MAX_HELD_BYTES / 4 * 3 : MAX_HELD_BYTES;
    if (self->received_bytes > TS_MAX_BODY_BYTES) {
        self->error = too_large();
    } else if (server->body_bytes + bytes > room || ts_http_body_append(&self->body, piece, bytes) != TS_OK) {
        ts_error_set("too many large requests are arriving at once");
        self->error.status = MHD_HTTP_TOO_MANY_REQUESTS;
    } else {
        server->body_bytes += bytes;
        return;
    }
    drop_body(self);
}

/* For what never reaches the scheduler. An error's message may quote the request, so the log gets only its code, or
 * else `field`, which may be empty. */
static enum MHD_Result refuse(const arrival *self, ts_http_error error, const char *field) {
    const ts_http_visit *visit = &self->visit;
    /* As over gRPC, a call without the token is not a request. */
    if (self->is_for_api && visit->api->write != NULL && error.status != MHD_HTTP_UNAUTHORIZED) {
        ts_inbox_count_refusal(visit->server->inbox);
    }
    char status[16];
    snprintf(status, sizeof status, "%u", error.status);
    const char *path = self->is_for_api ? visit->api->path : self->page != NULL ? self->page->path : "http";
    const char *cause = error.code != NULL ? error.code
                        : field[0] != '\0' ? field
                                           : MHD_get_reason_phrase_for(error.status);
    ts_log_refusal(path, visit->request_id, status, cause);
    return ts_http_refuse(visit, error);
}

static enum MHD_Result answer_api(arrival *self) {
    const ts_http_visit *visit = &self->visit;
    ts_http_request request;
    ts_status status = ts_http_read_body(visit, &self->body, &request);
    drop_body(self);
    if (status == TS_OK && visit->api->write != NULL) {
        return ts_http_generate(visit, &request);
    }
    ts_http_error error = {.status = ts_status_to_http(status), .code = request.code, .param = request.param};
    const char *field = status == TS_CANCELLED     ? "the client has gone"
                        : request.param_is_unknown ? "an unknown field"
                                                   : request.param;
    enum MHD_Result result = status == TS_OK ? ts_http_send_json(visit, &request.json) : refuse(self, error, field);
    ts_http_request_free(&request);
    return result;
}

static enum MHD_Result answer(arrival *self, const char *path) {
    const ts_http_visit *visit = &self->visit;
    if (self->error.status != 0) {
        return refuse(self, self->error, "");
    }
    if (self->is_preflight) {
        return ts_http_answer_preflight(visit);
    }
    if (!self->is_for_api) {
        enum MHD_Result result = self->page->answer(visit, path + strlen(self->page->path), &self->error);
        return self->error.status != 0 ? refuse(self, self->error, "") : result;
    }
    ts_http_set_idle_limit(visit->connection, 0);
    enum MHD_Result result = answer_api(self);
    ts_http_set_idle_limit(visit->connection, visit->server->idle_seconds);
    return result;
}

static arrival *arrive(ts_http_server *server, struct MHD_Connection *connection, const char *path,
                       const char *method) {
    arrival *self = calloc(1, sizeof *self);
    if (self == NULL || getentropy(&self->visit.drawn, sizeof self->visit.drawn) != 0) {
        free(self);
        return NULL;
    }
    server->open_requests++;
    self->visit.server = server;
    self->visit.connection = connection;
    self->visit.socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    name_request(&self->visit);
    find_route(self, path);
    self->is_preflight = ts_http_is_preflight(&self->visit, method);
    self->error = check_headers(self, path, method);
    return self;
}

/* It is called once for the headers, once for each piece of the body, and once more at its end. */
enum MHD_Result ts_http_on_request(void *context, struct MHD_Connection *connection, const char *path,
                                   const char *method, const char *version, const char *piece, size_t *piece_bytes,
                                   void **state) {
    (void)version;
    arrival *self = *state;
    if (self == NULL) {
        self = *state = arrive(context, connection, path, method);
        if (self == NULL) {
            return MHD_NO;
        }
        bool skips_body = declared_bytes(&self->visit) > MAX_DROPPED_BYTES ||
                          ts_http_header(&self->visit, MHD_HTTP_HEADER_EXPECT) != NULL;
        return self->error.status != 0 && skips_body ? answer(self, path) : MHD_YES;
    }
    if (*piece_bytes == 0) {
        return answer(self, path);
    }
    receive(self, piece, *piece_bytes);
    *piece_bytes = 0;
    return self->received_bytes <= MAX_DROPPED_BYTES ? MHD_YES : MHD_NO;
}

void ts_http_on_completed(void *context, struct MHD_Connection *connection, void **state,
                          enum MHD_RequestTerminationCode reason) {
    (void)connection, (void)reason;
    ts_http_server *server = context;
    if (*state != NULL) {
        drop_body(*state);
        free(*state);
        *state = NULL;
        server->open_requests--;
    }
}
