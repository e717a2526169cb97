/* The verifiers that a drafter knows: one for each address that its names resolve to. They come and go as it runs. */
#ifndef TS_DRAFTER_SVC_VERIFIERS_POOL_H
#define TS_DRAFTER_SVC_VERIFIERS_POOL_H

#include "drafter_svc/budget/budget.h"
#include "drafter_svc/verifiers/link.h"
#include "drafter_svc/verifiers/prefix_hints.h"
#include "drafter_svc/verifiers/resolver.h"
#include "drafter_svc/verifiers/tree_batch.h"

enum {
    TS_BATCHES_IN_FLIGHT = 2,
    TS_FAILURE_BYTES = 768,
};

/* What holds only while one stream lasts. All zeros at its start. */
typedef struct ts_replica_state {
    int sequences;        /* this drafter's */
    int other_sequences;  /* other drafters', when last heard of */
    int prompts;          /* of `sequences`, those that are prefilling */
    int prompt_cost;      /* the tokens that those are expected to compute */
    int long_prompt_cost; /* the same, for the long ones */
    bool draining;
    bool tight;        /* it has refused a prompt for want of room, and has taken none since */
    double retry_time; /* before which it gets no prompt, unless this drafter frees some of its cache */
    int oldest_batch, batches_in_flight;
    unsigned wide_turn; /* Each request with a wide tree goes once in a turn. */
    ts_released cache;  /* as last heard of */
    ts_round_costs costs;
    ts_prefix_hints hints;
} ts_replica_state;

typedef struct ts_replica {
    struct ts_replica *next;
    ts_endpoint endpoint;
    ts_link link;
    bool listed;       /* its name still resolves to it; otherwise it only finishes the requests that it has */
    ts_status failure; /* of its last stream, or TS_OK */
    bool is_odd;       /* Its weights are not the pool's. */
    struct {
        uint64_t instance; /* that failed a request which another served */
        double seconds, end_time;
    } set_aside;
    ts_replica_state state;
    ts_round_batch batches[TS_BATCHES_IN_FLIGHT];
    ts_buffer releases; /* uint64_t: sequences that it has yet to be told to close */
} ts_replica;

typedef struct ts_verifier_pool {
    ts_link_setup setup;
    ts_resolver *resolver;
    ts_replica *first;
    char weights_digest[TS_IDENTITY_BYTES]; /* that most of them have; a tie leaves it as it is */
    bool starting;                          /* none has answered yet, so failures are expected and go unlogged */
    char last_failure[TS_FAILURE_BYTES];    /* of any of them, for the requests that find none */
} ts_verifier_pool;

/* `pool` starts as all zeros, and must be closed whether or not this succeeds. */
ts_status ts_verifier_pool_open(ts_verifier_pool *pool, const ts_link_setup *setup, const char *names,
                                int resolve_seconds);
void ts_verifier_pool_close(ts_verifier_pool *pool);

/* Follows the names, and connects to those that are not connected: now and then, or often if `urgent`. */
void ts_verifier_pool_update(ts_verifier_pool *pool, bool urgent);

/* Closes the link after a failure whose cause is the thread's error message, which goes into `last_failure`. */
void ts_verifier_pool_drop(ts_verifier_pool *pool, ts_replica *replica, ts_status failure);

/* It finishes the requests that it has, and takes no more. */
void ts_verifier_pool_note_draining(ts_verifier_pool *pool, ts_replica *replica);

/* Call once the requests of a dropped one have been taken off it. */
void ts_replica_forget(ts_replica *replica);

/* It may be given new requests. Of several addresses of one verifier, only one is. */
bool ts_replica_is_usable(const ts_verifier_pool *pool, const ts_replica *replica);
int ts_verifier_pool_usable(const ts_verifier_pool *pool);

/* It has failed a request that another verifier served. For a while, which doubles if that soon happens again, it gets
 * only the requests that no other can take. A restart ends that. */
void ts_replica_set_aside(ts_replica *replica, const char *cause);

/* So is one whose weights are not the pool's, lest an answer depend on where its request happened to go. */
bool ts_replica_is_set_aside(const ts_replica *replica, double now);

/* If every one has refused this drafter, fails with the last cause. */
ts_status ts_verifier_pool_check_refusals(const ts_verifier_pool *pool);

/* The next Release will close the sequence. */
void ts_replica_release(ts_replica *replica, uint64_t id);
void ts_replica_send_releases(ts_replica *replica);

#endif
