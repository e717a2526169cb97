/* The client's end of a call. */
#ifndef TS_COMMON_RPC_CLIENT_H
#define TS_COMMON_RPC_CLIENT_H

#include "common/rpc/loop.h"
#include "common/rpc/stream.h"

/* Starts a call of `method`, a string that is never freed, on a connection of its own, so that no back-off from an
 * earlier failure delays it. Fails only on a malformed address: if nothing answers, the call ends as TS_UNAVAILABLE. */
ts_status ts_client_call(ts_loop *loop, const char *address, const char *method, ts_stream **out);

#endif
