/* Serves Verifier.Verify with continuous batching: it gives each stream a turn, and sleeps when none has work. */
#ifndef TS_VERIFIER_SVC_SERVER_SERVICE_H
#define TS_VERIFIER_SVC_SERVER_SERVICE_H

#include "common/rpc/server.h"
#include "verifier_svc/server/sequences.h"

/* Starts the server and runs until the process is told to stop, after which the server must be destroyed before the
 * loop runs again. It concludes the group, and fails only on a fault of a device or a rank. `on_started` is called once
 * it listens. */
ts_status ts_verifier_serve(ts_verifier *verifier, ts_loop *loop, ts_server *server, void (*on_started)(void *context),
                            void *context);

#endif
