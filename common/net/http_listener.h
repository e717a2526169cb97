/* What the HTTP servers on libmicrohttpd share: the listening socket and its gate, TLS, the bearer token, and the
 * headers that a status calls for. */
#ifndef TS_COMMON_NET_HTTP_LISTENER_H
#define TS_COMMON_NET_HTTP_LISTENER_H

#include "common/net/access.h"
#include "common/net/gate.h"

#include <microhttpd.h>

/* A port's own. */
typedef struct ts_http_handlers {
    const char *name; /* for the log */
    int connections;  /* the gate's limit. A connection is in use while it has a POST that bears the token. */
    unsigned flags, idle_seconds;
    MHD_AccessHandlerCallback on_request;
    MHD_RequestCompletedCallback on_completed; /* or NULL */
    void *context;
} ts_http_handlers;

/* A zeroed one is closed. */
typedef struct ts_http_listener {
    char *address; /* with the port that it is bound to */
    int socket;    /* the daemon's, once there is one */
    int port;
    const ts_access *access;
    ts_http_handlers handlers;
    ts_gate *gate;
    struct MHD_Daemon *daemon;
} ts_http_listener;

/* `address` is HOST:PORT, where port 0 means any free one. Here and below, an error message is only the cause. */
ts_status ts_http_listener_bind(const char *address, ts_http_listener *out);

/* Starts the library's thread. `access` is loaded, and must outlive it. */
ts_status ts_http_listener_start(ts_http_listener *listener, const ts_access *access, const ts_http_handlers *handlers);

/* Cuts every connection, and waits for their threads. */
void ts_http_listener_close(ts_http_listener *listener);

/* ts_access_admit, for a request's headers. The token may also come as x-api-key, as Anthropic's clients send it. */
ts_status ts_http_admit(const ts_access *access, struct MHD_Connection *connection);

/* Queues the response and takes it over; it is NULL if making it failed. `methods` are those that the path takes, for a
 * 405. */
enum MHD_Result ts_http_respond(struct MHD_Connection *connection, unsigned code, const char *methods,
                                struct MHD_Response *response);

/* The same with a copy of the body, on a path that takes GET. */
enum MHD_Result ts_http_respond_with_text(struct MHD_Connection *connection, unsigned code, const char *type,
                                          const void *body, size_t bytes);

#endif
