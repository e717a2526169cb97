/* Where a request's result goes: the same few operations on a gRPC call and on an HTTP one. They are for the
 * scheduler's thread, and none of them waits. */
#ifndef TS_DRAFTER_SVC_REQUEST_CLIENT_H
#define TS_DRAFTER_SVC_REQUEST_CLIENT_H

#include "common/rpc/messages/generate_messages.h"
#include "kernels/base/status.h"

typedef struct ts_client_kind {
    void (*send)(void *client, const ts_generate_response *response); /* copies what it needs */
    size_t (*backlog)(void *client);                                  /* bytes sent that the client has yet to take */
    bool (*has_gone)(void *client);

    /* Either gives the client up. A status other than TS_OK goes out with the thread's error message: with `finish`
     * after what has been sent, and with `abort` perhaps in its place. */
    void (*finish)(void *client, ts_status status);
    void (*abort)(void *client, ts_status status);
} ts_client_kind;

extern const ts_client_kind TS_GRPC_CLIENT; /* its client is a ts_stream */

#endif
