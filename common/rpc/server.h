/* A service's ports. The gRPC one hands the calls of one method to its owner, once their token has passed, and answers
 * health and reflection itself. The other, if there is one, serves the metrics. */
#ifndef TS_COMMON_RPC_SERVER_H
#define TS_COMMON_RPC_SERVER_H

#include "common/rpc/loop.h"
#include "common/rpc/server_options.h"
#include "common/rpc/stream.h"

typedef struct ts_server ts_server;

/* Called from the loop. It takes over the stream. */
typedef void ts_call_handler(void *context, ts_stream *stream);

/* Binds the ports, and warns of any that is beyond loopback and unguarded. gRPC answers nothing until the server is
 * started, so a program can learn that its port is taken before it loads a model. The options' access is loaded, and
 * must outlive the server. */
ts_status ts_server_open(ts_loop *loop, const ts_server_options *options, int max_message_bytes, ts_server **out);

/* Warns if another of the program's ports is beyond loopback and unguarded, and returns whether it did. `address` may
 * be NULL. */
bool ts_server_warn_if_exposed(const char *address, const ts_access *access);

/* Serves `method`, which must outlive the server, and prints "listening on HOST:PORT" on standard output, and
 * then "metrics on HOST:PORT" if they are served. From then on gRPC's own errors go to the log. */
void ts_server_start(ts_server *server, const char *method, ts_call_handler *handler, void *context);

const char *ts_server_address(const ts_server *server); /* that it is bound to */

/* What health checks are told from now on. A server starts as serving. */
void ts_server_set_serving(ts_server *server, bool serving);

/* Call once the owner has given up its streams. Calls that are still sending get two seconds to end, and are then
 * cancelled. NULL is allowed. */
void ts_server_destroy(ts_server *server);

#endif
