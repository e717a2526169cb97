/* What the HTTP port's files share: port.c opens and closes it, routes.c receives each request, bodies.c reads it,
 * and generation.c answers those for completions. All but port.c run on the thread of a connection, which may wait as
 * long as it likes. */
#ifndef TS_DRAFTER_SVC_API_HTTP_SERVER_H
#define TS_DRAFTER_SVC_API_HTTP_SERVER_H

#include "common/net/http_listener.h"
#include "drafter_svc/api/http/api.h"
#include "drafter_svc/api/http/exchange.h"
#include "drafter_svc/api/http/served_model.h"

#include <semaphore.h>
#include <stdatomic.h>

enum {
    TS_MAX_BODY_BYTES = 8 << 20,
    TS_BODY_CLASSES = 3, /* by size */
};

typedef struct ts_http_server {
    ts_served_model model;
    const ts_option_strings *cors_origins;
    const ts_access *access;
    ts_inbox *inbox;
    unsigned idle_seconds;
    long long start_time; /* Unix time */

    atomic_bool serving, closing;
    atomic_int context; /* the most tokens that a request can come to on any verifier */
    atomic_int open_requests;
    atomic_size_t body_bytes;       /* held by all requests together */
    sem_t readers[TS_BODY_CLASSES]; /* turns to parse, render and tokenise a body */
} ts_http_server;

/* One request on a connection, from its headers until its response has gone. */
typedef struct ts_http_visit {
    ts_http_server *server;
    struct MHD_Connection *connection;
    int socket;
    const ts_http_api *api; /* the path's, or else one that gives errors a shape */
    char request_id[TS_MAX_REQUEST_ID_BYTES + 1];
    struct {
        uint64_t seed, id; /* for a request that gives no seed, and for the response */
    } drawn;
} ts_http_visit;

/* A zeroed one is empty. */
typedef struct ts_http_body {
    ts_buffer small;
    char *mapped; /* in place of that, once it is large */
    size_t bytes;
} ts_http_body;

/* bodies.c. A body may grow to TS_MAX_BODY_BYTES. */
ts_status ts_http_body_append(ts_http_body *body, const char *piece, size_t bytes);
void ts_http_body_free(ts_http_body *body);

/* The first two are for the scheduler's thread. The last waits for its turn, and is as ts_http_request_read.
 */
void ts_http_readers_init(ts_http_server *server);
void ts_http_readers_destroy(ts_http_server *server);
ts_status ts_http_read_body(const ts_http_visit *visit, const ts_http_body *body, ts_http_request *out);

/* routes.c: the library's two callbacks, whose context is the server. */
enum MHD_Result ts_http_on_request(void *context, struct MHD_Connection *connection, const char *path,
                                   const char *method, const char *version, const char *piece, size_t *piece_bytes,
                                   void **state);
void ts_http_on_completed(void *context, struct MHD_Connection *connection, void **state,
                          enum MHD_RequestTerminationCode reason);

/* generation.c: takes over the request, and returns once the answer is queued, or its stream has begun. */
enum MHD_Result ts_http_generate(const ts_http_visit *visit, ts_http_request *request);

/* The library's clock for an idle client must not run while it is the service that keeps the client waiting. */
static inline void ts_http_set_idle_limit(struct MHD_Connection *connection, unsigned seconds) {
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, seconds);
}

#endif
