/* What the HTTP port's files share: port.c opens and closes it, routes.c receives each request, and generation.c
 * answers those for completions. All but port.c run on the thread of a connection, which may wait as long as it likes.
 */
#ifndef TS_DRAFTER_SVC_API_HTTP_SERVER_H
#define TS_DRAFTER_SVC_API_HTTP_SERVER_H

#include "common/net/http_listener.h"
#include "drafter_svc/api/http/exchange.h"

#include <semaphore.h>
#include <stdatomic.h>

typedef struct ts_http_server {
    const ts_text_model *model;
    const ts_access *access;
    ts_inbox *inbox;
    unsigned idle_seconds;
    long long start_time; /* Unix time */

    atomic_bool serving, closing;
    atomic_int open_requests;
    atomic_size_t body_bytes; /* held by all requests together */
    sem_t large_readers;      /* turns to parse, render and tokenise a large body */
} ts_http_server;

/* routes.c: the library's two callbacks, whose context is the server. */
enum MHD_Result ts_http_on_request(void *context, struct MHD_Connection *connection, const char *path,
                                   const char *method, const char *version, const char *piece, size_t *piece_bytes,
                                   void **state);
void ts_http_on_completed(void *context, struct MHD_Connection *connection, void **state,
                          enum MHD_RequestTerminationCode reason);

/* generation.c: takes over the request, and returns once the answer is queued, or its stream has begun. */
enum MHD_Result ts_http_generate(ts_http_server *server, struct MHD_Connection *connection, const ts_http_api *api,
                                 ts_http_request *request, uint64_t id);

/* The library's clock for an idle client must not run while it is the service that keeps the client waiting. */
static inline void ts_http_set_idle_limit(struct MHD_Connection *connection, unsigned seconds) {
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, seconds);
}

#endif
