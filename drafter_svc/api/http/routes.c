/* The HTTP router: checks a request's token, finds its path, and receives its body. */
#include "common/rpc/codes.h"
#include "drafter_svc/api/http/replies.h"
#include "drafter_svc/api/http/server.h"
#include "drafter_svc/api/openai/endpoints.h"
#include "drafter_svc/api/prompt.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>

#define MODEL_PREFIX "/v1/models/"

/* The first also gives the shape of errors on the paths that are no API's. */
static const ts_http_api *const APIS[] = {&TS_OPENAI_CHAT, &TS_OPENAI_COMPLETIONS};

enum {
    API_COUNT = sizeof APIS / sizeof(const ts_http_api *),
    MAX_BODY_BYTES = 8 << 20,
    MAX_HELD_BYTES = 512 << 20, /* of all the bodies that have not been read yet */
    /* A refused body is received and dropped up to this size. Closing with bytes unread resets the connection, and the
     * client may then never see why. */
    MAX_DROPPED_BYTES = 64 << 20,
};

typedef enum route {
    UNKNOWN,
    HEALTH,
    MODELS,
    ONE_MODEL,
    GENERATION, /* one of the APIs */
} route;

typedef struct visit {
    route route;
    const ts_http_api *api;
    ts_buffer body;
    size_t received_bytes;
    ts_http_error error; /* once it is refused; nothing else sets this thread's message until that is sent */
} visit;

static bool is_path(const char *path, const char *known) {
    size_t bytes = strlen(known);
    return strncmp(path, known, bytes) == 0 && path[bytes + (path[bytes] == '/')] == '\0';
}

static route find_route(const char *path, const ts_http_api **api) {
    for (size_t i = 0; i < API_COUNT; i++) {
        if (is_path(path, APIS[i]->path)) {
            *api = APIS[i];
            return GENERATION;
        }
    }
    *api = APIS[0];
    if (is_path(path, "/health")) {
        return HEALTH;
    }
    if (is_path(path, "/v1/models")) {
        return MODELS;
    }
    return strncmp(path, MODEL_PREFIX, strlen(MODEL_PREFIX)) == 0 ? ONE_MODEL : UNKNOWN;
}

static ts_http_error unknown_path(const char *path) {
    char known[256] = "";
    for (size_t i = 0; i < API_COUNT; i++) {
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s, ", APIS[i]->path);
    }
    ts_error_set("there is no %.200s; this port serves %s/v1/models and /health", path, known);
    return (ts_http_error){.status = MHD_HTTP_NOT_FOUND, .code = "unknown_url"};
}

static const char *header(struct MHD_Connection *connection, const char *name, const char *fallback) {
    const char *value = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
    return value != NULL ? value : fallback;
}

static size_t declared_bytes(struct MHD_Connection *connection) {
    return strtoull(header(connection, MHD_HTTP_HEADER_CONTENT_LENGTH, "0"), NULL, 10);
}

static ts_http_error too_large(void) {
    ts_error_set("the body exceeds the limit of %d bytes", MAX_BODY_BYTES);
    return (ts_http_error){.status = MHD_HTTP_CONTENT_TOO_LARGE};
}

/* Health comes before the token, which probes cannot send. */
static ts_http_error check_headers(const ts_http_server *server, struct MHD_Connection *connection, route way,
                                   const char *path, const char *method) {
    if (way != HEALTH && ts_http_admit(server->access, connection) != TS_OK) {
        return (ts_http_error){.status = MHD_HTTP_UNAUTHORIZED, .code = "invalid_api_key"};
    }
    if (way == UNKNOWN) {
        return unknown_path(path);
    }
    bool gets = strcmp(method, MHD_HTTP_METHOD_GET) == 0 || strcmp(method, MHD_HTTP_METHOD_HEAD) == 0;
    if (way == GENERATION ? strcmp(method, MHD_HTTP_METHOD_POST) != 0 : !gets) {
        const char *methods = way == GENERATION ? "POST" : "GET, HEAD";
        ts_error_set("%.200s takes %s", path, methods);
        return (ts_http_error){.status = MHD_HTTP_METHOD_NOT_ALLOWED, .methods = methods};
    }
    if (strcasecmp(header(connection, MHD_HTTP_HEADER_CONTENT_ENCODING, "identity"), "identity") != 0) {
        ts_error_set("Content-Encoding is not supported; send the body uncompressed");
        return (ts_http_error){.status = MHD_HTTP_UNSUPPORTED_MEDIA_TYPE};
    }
    return declared_bytes(connection) > MAX_BODY_BYTES ? too_large() : (ts_http_error){0};
}

static void drop_body(ts_http_server *server, visit *self) {
    server->body_bytes -= self->body.bytes;
    ts_buffer_free(&self->body);
}

static void receive(ts_http_server *server, visit *self, const char *piece, size_t bytes) {
    self->received_bytes += bytes;
    if (self->error.status != 0 || self->route != GENERATION) {
        return;
    }
    if (self->received_bytes > MAX_BODY_BYTES) {
        self->error = too_large();
    } else if (server->body_bytes + bytes > MAX_HELD_BYTES || ts_buffer_append(&self->body, piece, bytes) != TS_OK) {
        ts_error_set("too many large requests are arriving at once");
        self->error.status = MHD_HTTP_TOO_MANY_REQUESTS;
    } else {
        server->body_bytes += bytes;
        return;
    }
    drop_body(server, self);
}

static enum MHD_Result refuse(ts_http_server *server, struct MHD_Connection *connection, const visit *self,
                              ts_http_error error) {
    /* As over gRPC, a call without the token is not a request. */
    if (self->route == GENERATION && error.status != MHD_HTTP_UNAUTHORIZED) {
        ts_inbox_count_refusal(server->inbox);
    }
    return ts_http_refuse(connection, self->api, error);
}

static enum MHD_Result answer_health(const ts_http_server *server, struct MHD_Connection *connection) {
    if (!server->serving) {
        ts_error_set("the drafter has no verifier, or is shutting down");
        return ts_http_refuse(connection, APIS[0], (ts_http_error){.status = MHD_HTTP_SERVICE_UNAVAILABLE});
    }
    ts_json_writer json = {0};
    ts_json_put(&json, "{\"status\":\"ok\"}");
    return ts_http_send_json(connection, &json);
}

/* `name` is NULL for the list. */
static enum MHD_Result answer_models(const ts_http_server *server, struct MHD_Connection *connection,
                                     const char *name) {
    if (name != NULL && ts_text_model_check_name(server->model, ts_rpc_text_of(name)) != TS_OK) {
        return ts_http_refuse(
            connection, APIS[0],
            (ts_http_error){.status = MHD_HTTP_NOT_FOUND, .code = TS_MODEL_NOT_FOUND, .param = "model"});
    }
    ts_json_writer json = {0};
    ts_json_put(&json, "%s{\"id\":", name == NULL ? "{\"object\":\"list\",\"data\":[" : "");
    ts_json_put_string(&json, server->model->name);
    ts_json_put(&json, ",\"object\":\"model\",\"created\":%lld,\"owned_by\":\"treespec\",\"max_model_len\":%d}%s",
                server->start_time, server->model->max_context, name == NULL ? "]}" : "");
    return ts_http_send_json(connection, &json);
}

/* Large bodies take turns, so that they leave the scheduler a core, and their trees a bounded share of memory. */
static ts_status read_body(ts_http_server *server, visit *self, uint64_t seed, ts_http_request *request) {
    bool is_large = self->body.bytes > TS_LARGE_REQUEST_BYTES;
    while (is_large && sem_wait(&server->large_readers) != 0) {
    }
    ts_status status =
        server->closing ? TS_FAIL(TS_UNAVAILABLE, "the drafter is shutting down")
                        : self->api->parse(server->model,
                                           (ts_rpc_text){self->body.bytes > 0 ? self->body.data : "", self->body.bytes},
                                           seed, request);
    if (is_large) {
        sem_post(&server->large_readers);
    }
    drop_body(server, self);
    return status;
}

static enum MHD_Result answer_generation(ts_http_server *server, struct MHD_Connection *connection, visit *self) {
    struct {
        uint64_t seed, id;
    } drawn;
    ts_http_request request = {0};
    ts_status status = getentropy(&drawn, sizeof drawn) == 0
                           ? read_body(server, self, drawn.seed, &request)
                           : TS_FAIL(TS_INTERNAL, "cannot draw a seed: %s", strerror(errno));
    if (status == TS_OK) {
        return ts_http_generate(server, connection, self->api, &request, drawn.id);
    }
    ts_http_request_free(&request);
    return refuse(server, connection, self,
                  (ts_http_error){.status = ts_status_to_http(status), .code = request.code, .param = request.param});
}

static enum MHD_Result answer(ts_http_server *server, struct MHD_Connection *connection, visit *self,
                              const char *path) {
    if (self->error.status != 0) {
        return refuse(server, connection, self, self->error);
    }
    if (self->route == HEALTH) {
        return answer_health(server, connection);
    }
    if (self->route != GENERATION) {
        return answer_models(server, connection, self->route == ONE_MODEL ? path + strlen(MODEL_PREFIX) : NULL);
    }
    ts_http_set_idle_limit(connection, 0);
    enum MHD_Result result = answer_generation(server, connection, self);
    ts_http_set_idle_limit(connection, server->idle_seconds);
    return result;
}

/* It is called once for the headers, once for each piece of the body, and once more at its end. */
enum MHD_Result ts_http_on_request(void *context, struct MHD_Connection *connection, const char *path,
                                   const char *method, const char *version, const char *piece, size_t *piece_bytes,
                                   void **state) {
    (void)version;
    ts_http_server *server = context;
    visit *self = *state;
    if (self == NULL) {
        self = *state = calloc(1, sizeof *self);
        if (self == NULL) {
            return MHD_NO;
        }
        server->open_requests++;
        self->route = find_route(path, &self->api);
        self->error = check_headers(server, connection, self->route, path, method);
        bool skips_body =
            declared_bytes(connection) > MAX_DROPPED_BYTES || header(connection, MHD_HTTP_HEADER_EXPECT, NULL) != NULL;
        return self->error.status != 0 && skips_body ? answer(server, connection, self, path) : MHD_YES;
    }
    if (*piece_bytes == 0) {
        return answer(server, connection, self, path);
    }
    receive(server, self, piece, *piece_bytes);
    *piece_bytes = 0;
    return self->received_bytes <= MAX_DROPPED_BYTES ? MHD_YES : MHD_NO;
}

void ts_http_on_completed(void *context, struct MHD_Connection *connection, void **state,
                          enum MHD_RequestTerminationCode reason) {
    (void)connection, (void)reason;
    ts_http_server *server = context;
    if (*state != NULL) {
        drop_body(server, *state);
        free(*state);
        *state = NULL;
        server->open_requests--;
    }
}
