/* The table of operations through which a request reaches its client, whatever the API. The scheduler's thread calls
 * them, so none of them may wait. */
#ifndef TS_DRAFTER_SVC_REQUEST_CLIENT_H
#define TS_DRAFTER_SVC_REQUEST_CLIENT_H

#include "common/rpc/messages/generate_messages.h"
#include "kernels/base/status.h"

typedef struct ts_client_kind {
    /* Polled until it fails, or gives an input in place of NULL. The input's prompt is token ids that have passed
     * ts_prompt_check, and a max_tokens of 0 asks for as many as the context has room for. */
    ts_status (*receive)(void *client, const ts_generate_request **input);
    void (*release_input)(void *client); /* The request has made its copy. This entry may be NULL. */

    void (*send)(void *client, const ts_generate_response *response); /* It copies what it needs. */
    size_t (*backlog)(void *client);                                  /* bytes sent that the client has yet to take */
    bool (*has_gone)(void *client);

    /* Either gives the client up. A status other than TS_OK goes out with the thread's error message: with `finish`
     * after what has been sent, and with `abort` perhaps in its place. */
    void (*finish)(void *client, ts_status status);
    void (*abort)(void *client, ts_status status);
} ts_client_kind;

#endif
