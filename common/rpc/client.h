/* Starts gRPC calls as a client, each on a channel of its own or on a shared one. */
#ifndef TS_COMMON_RPC_CLIENT_H
#define TS_COMMON_RPC_CLIENT_H

#include "common/net/access.h"
#include "common/rpc/loop.h"
#include "common/rpc/stream.h"

/* All but the address may be zero. */
typedef struct ts_client_target {
    const char *address;     /* HOST:PORT to connect to */
    const char *name;        /* the HOST:PORT that it was resolved from, whose host the certificate must then name */
    const ts_access *access; /* loaded; it must outlive the stream's owner */
    int keepalive;           /* seconds of silence before a ping, and of waiting for its answer */
    double timeout;          /* seconds for the whole call, which the server is told too */
} ts_client_target;

/* Starts a call of `method`, a string that is never freed, on a connection of its own, so that no back-off from an
 * earlier failure delays it. Fails only on a malformed address: if nothing answers, the call ends as TS_UNAVAILABLE. */
ts_status ts_client_open(ts_loop *loop, const ts_client_target *target, const char *method, ts_stream **out);

/* One connection that many calls share, for a client that makes calls at a high rate. */
typedef struct ts_connection ts_connection;

/* `access` is loaded, and outlives the connection. Fails only on a malformed address: if nothing answers, each call
 * ends as TS_UNAVAILABLE. */
ts_status ts_connection_create(ts_loop *loop, const char *address, const ts_access *access, ts_connection **out);

/* Call once its streams are given up, and before the loop is destroyed. NULL is allowed. */
void ts_connection_destroy(ts_connection *connection);

/* Starts a call of `method`, a string that is never freed. */
ts_stream *ts_connection_call(ts_connection *connection, const char *method);

#endif
