/* A blocking client of Drafter.Generate. */
#ifndef TS_COMMON_RPC_MESSAGES_GENERATE_CLIENT_H
#define TS_COMMON_RPC_MESSAGES_GENERATE_CLIENT_H

#include "common/rpc/client.h"
#include "common/rpc/messages/generate_messages.h"
#include "kernels/base/status.h"

#include <signal.h>

typedef struct ts_generate_listener {
    /* Called for each message, on the caller's thread. The message is valid until it returns. Any status but TS_OK
     * cancels the call, which then fails with that status and its error message. */
    ts_status (*on_response)(void *context, const ts_generate_response *response);
    void *context;
    /* May be NULL. Once a signal handler sets it, the call fails with TS_CANCELLED within a tenth of a second. */
    const volatile sig_atomic_t *cancel;
    /* May be NULL. Called with `watched` at least as often. A failure cancels the call, as one of on_response does. */
    ts_status (*watch)(void *watched);
    void *watched;
} ts_generate_listener;

/* Connects to the drafter at `target`, and runs one request. Succeeds only after a message with
 * `finished`. Fails with the service's own status and message, or with TS_UNAVAILABLE, naming the address, if nothing
 * answers there. gRPC's threads run from the first call on, so fork before it. */
ts_status ts_generate_call_target(const ts_client_target *target, const ts_generate_request *request,
                                  const ts_generate_listener *listener);

/* For a caller that runs the loop itself: how a call that has ended went, as the function above would report it.
 * `finished` is that of its last message. */
ts_status ts_generate_outcome(const ts_stream *stream, const char *address, bool finished);

#endif
