/* One request for generation, as a state machine that the scheduler advances. Its tokens are the truth: what either
 * KV cache holds for it can be dropped at any time and recomputed from them. It knows its API only as a client table.
 */
#ifndef TS_DRAFTER_SVC_REQUEST_REQUEST_H
#define TS_DRAFTER_SVC_REQUEST_REQUEST_H

#include "common/base/buffer.h"
#include "common/base/identity.h"
#include "drafter_svc/drafters/guide.h"
#include "drafter_svc/request/client.h"
#include "drafter_svc/request/output.h"
#include "kernels/batch.h"

enum {
    TS_MAX_BUDGET = TS_MAX_TREE_NODES - 1,
    TS_AUTO_BUDGET = -1,
    TS_MAX_FAULTS = 2, /* verifiers that may fail a request which is then tried again */
};

typedef enum ts_request_phase {
    TS_REQUEST_ARRIVING, /* its input has not come yet, or its prompt is being built */
    TS_REQUEST_QUEUED,
    TS_REQUEST_PREFILLING,
    TS_REQUEST_READY,     /* for its next round */
    TS_REQUEST_VERIFYING, /* its tree is with the verifier */
} ts_request_phase;

/* A request's sequence on a verifier. All zeros while it is queued. */
typedef struct ts_assignment {
    struct ts_replica *replica;
    uint64_t id;
    uint32_t rounds;
    int length;               /* committed tokens */
    int prefill_length;       /* the tokens that it was opened with */
    int prefill_cost;         /* those of them that the verifier is expected to compute */
    int cached;               /* those that it has not had to */
    size_t feature_bytes;     /* that come with each token; 0 if it skips features */
    int features_from;        /* the first position whose features the drafter's cache would lack */
    unsigned wide_turn;       /* the replica's, when it last went */
    bool is_scored;           /* Its prompt's log-probabilities come with the chunks. */
    bool asleep;              /* its features were dropped, as drafting did not pay */
    bool lacks_room_to_merge; /* Its batch is so large that longer paths might not fit the answer. */
    bool released;            /* the verifier has been told to close it, but still owes an answer */
} ts_assignment;

/* The verifiers that have failed a request, until it gets past that point on another. */
typedef struct ts_request_faults {
    int count;
    uint64_t verifiers[TS_MAX_FAULTS]; /* their instance ids */
    int reach;                         /* The fault lay within this many tokens. */
    char *cause;                       /* of the latest, or NULL; its own */
} ts_request_faults;

typedef struct ts_request {
    struct ts_request *next; /* the scheduler's list */
    ts_request_phase phase;
    /* NULL once the call is over; the request then lives on only while a verifier owes it an answer. */
    void *client;
    const ts_client_kind *client_kind;

    ts_buffer tokens; /* int32_t: the prompt, then all that the target has chosen */
    int prompt_length;
    int max_length;       /* of the prompt and the completion together */
    ts_sampling sampling; /* its biases are the request's own */
    int budget;           /* or TS_AUTO_BUDGET */
    uint64_t cache_salt;  /* a hash of the client's; 0 without one */
    ts_grammar *grammar;  /* or NULL; it holds a reference */
    uint32_t min_tokens;
    ts_guide *guide; /* NULL unless a grammar or a prediction can improve its trees */

    ts_assignment placement;
    struct ts_draft_seq *draft;             /* NULL while it goes plainly; only scheduler/drafting.c changes it */
    struct ts_merged_seq *copies;           /* likewise, and NULL unless lookup adds to its trees */
    char numerics[TS_IDENTITY_BYTES];       /* of the verifier that gave its first token */
    char weights_digest[TS_IDENTITY_BYTES]; /* likewise */
    double stranded_since;                  /* while no verifier could take it; otherwise 0 */
    char *loss;                             /* how it lost its last verifier, or NULL; its own */
    int fruitless_moves;                    /* failovers since its last token */
    ts_request_faults faults;
    ts_buffer given; /* int32_t: `tokens` as they were when it last started over */

    /* For the log. */
    bool is_logged;
    const char *api;
    char id[TS_MAX_REQUEST_ID_BYTES + 1];
    char verifier[TS_IDENTITY_BYTES]; /* the address of its latest */

    ts_request_output *output; /* NULL while it is arriving */
    uint32_t cached_tokens, draft_nodes, preemptions, failovers;
    double arrival_time, placed_time;
} ts_request;

/* Takes over the client. If that fails, it ends the call and returns NULL. With `is_logged`, its end gets a line in the
 * log, unless it never had its input: that is for its API to log. */
ts_request *ts_request_create(const ts_client_kind *kind, void *client, bool is_logged);

/* Its draft cache must have been released. A call that is not over ends as TS_UNAVAILABLE, with the thread's error
 * message. */
void ts_request_destroy(ts_request *request);

/* Fails with TS_INVALID if a sampling parameter, the budget or min_tokens is out of range. Any thread may call it. */
ts_status ts_request_check_settings(const ts_text_model *model, const ts_generate_request *input);

/* Polls the client of an arriving request. Gives its input, or NULL if that has yet to come or the request has failed.
 */
const ts_generate_request *ts_request_receive(ts_request *request);

/* Queues the request with a copy of that input, which the client may then free, or fails it if the input is unsound.
 * `max_tokens` and `budget` replace the input's own, as the scheduler knows their defaults. */
void ts_request_start(ts_request *request, const ts_text_model *model, const ts_generate_request *input,
                      uint32_t max_tokens, int budget);

/* Commits the target's next choices: one from the prompt's pass, and then those of a round. They reach the client with
 * the next write. */
void ts_request_accept(ts_request *request, const ts_path *path, ts_device_seconds waited);

/* Takes a queued request back to its prompt. The client gets nothing until the tokens that it has are all chosen again,
 * and the request fails if one differs. So the whole output is the next verifier's own, whatever its bits. */
void ts_request_start_over(ts_request *request);

/* Sends the client what is new, and ends the call if the result is complete or the client has gone. */
void ts_request_write(ts_request *request);

/* Ends the call with a status other than TS_OK and the thread's error message, unless it is over. */
void ts_request_fail(ts_request *request, ts_status status);

/* The call is not over, and its result is not complete. */
bool ts_request_wants_tokens(const ts_request *request);

/* Its client has so much to read that it should sit rounds out. */
bool ts_request_is_backed_up(const ts_request *request);

bool ts_request_has_begun(const ts_request *request); /* it has its first token */
bool ts_request_has_faulted_on(const ts_request *request, uint64_t instance_id);

/* The tokens that a cache holds for it between rounds: all but the latest choice, which is the next tree's root. */
int ts_request_context(const ts_request *request);
const int32_t *ts_request_root(const ts_request *request);

#endif
