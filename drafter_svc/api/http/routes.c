/* A request's way in: its token, its path and its body. */
#include "common/rpc/codes.h"
#include "drafter_svc/api/http/server.h"
#include "drafter_svc/api/openai/errors.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>

#define MODEL_PREFIX "/v1/models/"

enum {
    MAX_BODY_BYTES = 8 << 20,
    MAX_HELD_BYTES = 512 << 20, /* of all the bodies that have not been read yet */
    LARGE_BODY_BYTES = 64 << 10,
    /* A refused body is received and dropped up to this size. Closing with bytes unread resets the connection, and the
     * client may then never see why. */
    MAX_DROPPED_BYTES = 64 << 20,
};

typedef enum route {
    UNKNOWN,
    HEALTH,
    MODELS,
    ONE_MODEL,
    COMPLETIONS,
    CHAT_COMPLETIONS,
} route;

typedef struct visit {
    route route;
    ts_buffer body;
    size_t received_bytes;
    ts_http_error error; /* once it is refused; nothing else sets this thread's message until that is sent */
} visit;

static route find_route(const char *path) {
    static const char *const PATHS[] = {[HEALTH] = "/health",
                                        [MODELS] = "/v1/models",
                                        [COMPLETIONS] = "/v1/completions",
                                        [CHAT_COMPLETIONS] = "/v1/chat/completions"};
    for (route each = 0; each < sizeof PATHS / sizeof *PATHS; each++) {
        size_t bytes = PATHS[each] != NULL ? strlen(PATHS[each]) : 0;
        if (bytes > 0 && strncmp(path, PATHS[each], bytes) == 0 && path[bytes + (path[bytes] == '/')] == '\0') {
            return each;
        }
    }
    return strncmp(path, MODEL_PREFIX, strlen(MODEL_PREFIX)) == 0 ? ONE_MODEL : UNKNOWN;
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
static ts_http_error check_headers(const ts_http_server *site, struct MHD_Connection *connection, route way,
                                   const char *path, const char *method) {
    if (way != HEALTH && ts_http_admit(site->access, connection) != TS_OK) {
        return (ts_http_error){.status = MHD_HTTP_UNAUTHORIZED, .code = "invalid_api_key"};
    }
    if (way == UNKNOWN) {
        ts_error_set("there is no %.200s; this port serves /v1/chat/completions, /v1/completions, /v1/models and "
                     "/health",
                     path);
        return (ts_http_error){.status = MHD_HTTP_NOT_FOUND, .code = "unknown_url"};
    }
    bool gets = strcmp(method, MHD_HTTP_METHOD_GET) == 0 || strcmp(method, MHD_HTTP_METHOD_HEAD) == 0;
    if (way >= COMPLETIONS ? strcmp(method, MHD_HTTP_METHOD_POST) != 0 : !gets) {
        const char *methods = way >= COMPLETIONS ? "POST" : "GET, HEAD";
        ts_error_set("%.200s takes %s", path, methods);
        return (ts_http_error){.status = MHD_HTTP_METHOD_NOT_ALLOWED, .methods = methods};
    }
    if (strcasecmp(header(connection, MHD_HTTP_HEADER_CONTENT_ENCODING, "identity"), "identity") != 0) {
        ts_error_set("Content-Encoding is not supported; send the body uncompressed");
        return (ts_http_error){.status = MHD_HTTP_UNSUPPORTED_MEDIA_TYPE};
    }
    return declared_bytes(connection) > MAX_BODY_BYTES ? too_large() : (ts_http_error){0};
}

static void drop_body(ts_http_server *site, visit *self) {
    site->body_bytes -= self->body.bytes;
    ts_buffer_free(&self->body);
}

static void receive(ts_http_server *site, visit *self, const char *piece, size_t bytes) {
    self->received_bytes += bytes;
    if (self->error.status != 0 || self->route < COMPLETIONS) {
        return;
    }
    if (self->received_bytes > MAX_BODY_BYTES) {
        self->error = too_large();
    } else if (site->body_bytes + bytes > MAX_HELD_BYTES || ts_buffer_append(&self->body, piece, bytes) != TS_OK) {
        ts_error_set("too many large requests are arriving at once");
        self->error.status = MHD_HTTP_TOO_MANY_REQUESTS;
    } else {
        site->body_bytes += bytes;
        return;
    }
    drop_body(site, self);
}

static enum MHD_Result refuse(ts_http_server *site, struct MHD_Connection *connection, route way, ts_http_error error) {
    /* As over gRPC, a call without the token is not a request. */
    if (way >= COMPLETIONS && error.status != MHD_HTTP_UNAUTHORIZED) {
        ts_inbox_count_refusal(site->inbox);
    }
    return ts_http_refuse(connection, error);
}

static enum MHD_Result answer_health(const ts_http_server *site, struct MHD_Connection *connection) {
    if (!site->serving) {
        ts_error_set("the drafter has no verifier, or is shutting down");
        return ts_http_refuse(connection, (ts_http_error){.status = MHD_HTTP_SERVICE_UNAVAILABLE});
    }
    ts_json_writer json = {0};
    ts_json_put(&json, "{\"status\":\"ok\"}");
    return ts_http_send_json(connection, &json);
}

/* `name` is NULL for the list. */
static enum MHD_Result answer_models(const ts_http_server *site, struct MHD_Connection *connection, const char *name) {
    if (name != NULL && ts_text_model_check_name(site->model, ts_rpc_text_of(name)) != TS_OK) {
        return ts_http_refuse(
            connection, (ts_http_error){.status = MHD_HTTP_NOT_FOUND, .code = TS_MODEL_NOT_FOUND, .param = "model"});
    }
    ts_json_writer json = {0};
    ts_json_put(&json, "%s{\"id\":", name == NULL ? "{\"object\":\"list\",\"data\":[" : "");
    ts_json_put_string(&json, site->model->name);
    ts_json_put(&json, ",\"object\":\"model\",\"created\":%lld,\"owned_by\":\"treespec\",\"max_model_len\":%d}%s",
                site->start_time, site->model->max_context, name == NULL ? "]}" : "");
    return ts_http_send_json(connection, &json);
}

/* Large bodies take turns, so that they leave the scheduler a core, and their trees a bounded share of memory. */
static ts_status read_body(ts_http_server *site, visit *self, uint64_t seed, ts_http_request *ask) {
    bool is_large = self->body.bytes > LARGE_BODY_BYTES;
    while (is_large && sem_wait(&site->large_readers) != 0) {
    }
    ts_status status =
        site->closing ? TS_FAIL(TS_UNAVAILABLE, "the drafter is shutting down")
                      : ts_http_request_read(site->model, self->route == CHAT_COMPLETIONS,
                                             self->body.bytes > 0 ? self->body.data : "", self->body.bytes, seed, ask);
    if (is_large) {
        sem_post(&site->large_readers);
    }
    drop_body(site, self);
    return status;
}

static enum MHD_Result answer_generation(ts_http_server *site, struct MHD_Connection *connection, visit *self) {
    struct {
        uint64_t seed, id;
    } drawn;
    ts_http_request ask = {0};
    ts_status status = getentropy(&drawn, sizeof drawn) == 0
                           ? read_body(site, self, drawn.seed, &ask)
                           : TS_FAIL(TS_INTERNAL, "cannot draw a seed: %s", strerror(errno));
    if (status == TS_OK) {
        return ts_http_generate(site, connection, &ask, drawn.id);
    }
    ts_http_request_free(&ask);
    return refuse(site, connection, self->route,
                  (ts_http_error){.status = ts_status_to_http(status), .code = ask.code, .param = ask.param});
}

static enum MHD_Result answer(ts_http_server *site, struct MHD_Connection *connection, visit *self, const char *path) {
    if (self->error.status != 0) {
        return refuse(site, connection, self->route, self->error);
    }
    if (self->route == HEALTH) {
        return answer_health(site, connection);
    }
    if (self->route < COMPLETIONS) {
        return answer_models(site, connection, self->route == ONE_MODEL ? path + strlen(MODEL_PREFIX) : NULL);
    }
    ts_http_set_idle_limit(connection, 0);
    enum MHD_Result result = answer_generation(site, connection, self);
    ts_http_set_idle_limit(connection, site->idle_seconds);
    return result;
}

/* It is called once for the headers, once for each piece of the body, and once more at its end. */
enum MHD_Result ts_http_on_request(void *context, struct MHD_Connection *connection, const char *path,
                                   const char *method, const char *version, const char *piece, size_t *piece_bytes,
                                   void **state) {
    (void)version;
    ts_http_server *site = context;
    visit *self = *state;
    if (self == NULL) {
        self = *state = calloc(1, sizeof *self);
        if (self == NULL) {
            return MHD_NO;
        }
        site->open_requests++;
        self->route = find_route(path);
        self->error = check_headers(site, connection, self->route, path, method);
        bool skips_body =
            declared_bytes(connection) > MAX_DROPPED_BYTES || header(connection, MHD_HTTP_HEADER_EXPECT, NULL) != NULL;
        return self->error.status != 0 && skips_body ? answer(site, connection, self, path) : MHD_YES;
    }
    if (*piece_bytes == 0) {
        return answer(site, connection, self, path);
    }
    receive(site, self, piece, *piece_bytes);
    *piece_bytes = 0;
    return self->received_bytes <= MAX_DROPPED_BYTES ? MHD_YES : MHD_NO;
}

void ts_http_on_completed(void *context, struct MHD_Connection *connection, void **state,
                          enum MHD_RequestTerminationCode reason) {
    (void)connection, (void)reason;
    ts_http_server *site = context;
    if (*state != NULL) {
        drop_body(site, *state);
        free(*state);
        *state = NULL;
        site->open_requests--;
    }
}
