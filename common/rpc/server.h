/* A listening port that hands the calls of one method to its owner, and answers health checks itself. */
#ifndef TS_COMMON_RPC_SERVER_H
#define TS_COMMON_RPC_SERVER_H

#include "common/rpc/loop.h"
#include "common/rpc/stream.h"

typedef struct ts_server ts_server;

/* Called from the loop. It takes over the stream. */
typedef void ts_call_handler(void *context, ts_stream *stream);

/* Binds `address`, HOST:PORT, where port 0 means any free one. It answers nothing until it is started, so a program
 * can learn that its port is taken before it loads a model. */
ts_status ts_server_create(ts_loop *loop, const char *address, int max_message_bytes, ts_server **out);

/* Serves `method`, which must outlive the server, and prints "listening on HOST:PORT" on standard output. */
void ts_server_start(ts_server *server, const char *method, ts_call_handler *handler, void *context);

/* What health checks are told from now on. A server starts as serving. */
void ts_server_set_serving(ts_server *server, bool serving);

/* Call once the owner has given up its streams. Cancels the calls that are still sending. NULL is allowed. */
void ts_server_destroy(ts_server *server);

#endif
