/* One Generate call: what it asks for, how far it has come, and the writing of its result. */
#ifndef TS_DRAFTER_SVC_REQUEST_H
#define TS_DRAFTER_SVC_REQUEST_H

#include "common/base/buffer.h"
#include "common/rpc/stream.h"
#include "common/text/commit.h"
#include "drafter_svc/models.h"

enum {
    TS_MAX_BUDGET = TS_MAX_TREE_NODES - 1
};

typedef enum ts_request_phase {
    TS_REQUEST_ARRIVING, /* its message has not come yet */
    TS_REQUEST_QUEUED,
    TS_REQUEST_PREFILLING,
    TS_REQUEST_READY,     /* for its next round */
    TS_REQUEST_VERIFYING, /* its tree is with the verifier */
} ts_request_phase;

typedef struct ts_request {
    struct ts_request *next; /* the scheduler's list */
    uint64_t id;             /* its sequence's, on the verifier */
    ts_request_phase phase;
    ts_stream
        *client; /* NULL once the call is over; the request then lives on only while the verifier owes it an answer */

    int32_t *prompt;
    int prompt_length;
    int max_length; /* of the prompt and the completion together */
    float temperature;
    uint64_t seed;
    int budget;

    /* The sequence on the verifier. */
    int reserved;         /* tokens of cache */
    size_t feature_bytes; /* that come with each token; 0 if it skips features */
    int length;           /* committed tokens */
    int32_t root;         /* the token at position `length` */

    /* The sequence on the drafter. */
    ts_kv_sequence draft_cache;
    int draft_room; /* tokens of cache; 0 while the request goes plainly */

    ts_commit *commit;
    ts_buffer accept_lengths; /* uint32_t, one a round */
    int written_tokens;
    double arrival_time, first_token_time, last_token_time;
} ts_request;

/* Takes over the stream. If that fails, it ends the call and returns NULL. */
ts_request *ts_request_create(uint64_t id, ts_stream *client);

/* Its draft cache must have been released. A call that is not over ends as TS_UNAVAILABLE, with the thread's error
 * message. */
void ts_request_destroy(ts_request *request);

/* Queues an arriving request once its message has come, or fails it if that is unsound or overdue. */
void ts_request_read(ts_request *request, const ts_models *models, int default_budget);

/* Commits the target's next choices: one from the prompt's pass, and then those of a round. They reach the client with
 * the next write. */
void ts_request_accept(ts_request *request, const int32_t *tokens, const float *logprobs, int count);

/* Sends the client what is new, and ends the call if the result is complete or the client has gone. */
void ts_request_write(ts_request *request);

/* Ends the call, unless it is over. A status other than TS_OK goes out with the thread's error message. */
void ts_request_end(ts_request *request, ts_status status);

/* The call is not over, and its result is not complete. */
bool ts_request_wants_tokens(const ts_request *request);

/* Its client has so much to read that it should sit rounds out. */
bool ts_request_is_backed_up(const ts_request *request);

uint32_t ts_request_rounds(const ts_request *request);

#endif
