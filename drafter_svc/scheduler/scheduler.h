/* Decides what happens next to each request. In order of arrival they are placed on verifiers, where the prompts run
 * beside the rounds of the others. A request that loses its verifier or its cache goes back to the queue. */
#ifndef TS_DRAFTER_SVC_SCHEDULER_SCHEDULER_H
#define TS_DRAFTER_SVC_SCHEDULER_SCHEDULER_H

#include "drafter_svc/request/client.h"
#include "drafter_svc/verifiers/link.h"

typedef struct ts_scheduler ts_scheduler;

typedef struct ts_scheduler_options {
    const char *verifiers; /* has passed ts_resolver_check */
    int resolve_interval;  /* seconds */
    int default_budget;    /* -1 is auto */
    int max_queue;         /* requests that are on no verifier */
    int failover_wait;     /* seconds that a request may wait while no verifier could take it */
    int overlap;      /* a ts_switch: a verifier's requests form two batches, one drafted while the other is verified */
    int merge_lookup; /* a ts_switch */
    bool no_draft_noise, no_request_log;
} ts_scheduler_options;

/* What the arguments point to must outlive the scheduler. Even after a failure, *out is to be destroyed. */
ts_status ts_scheduler_create(const ts_link_setup *links, const ts_scheduler_options *options, ts_scheduler **out);

/* Calls that are not over end as TS_UNAVAILABLE. NULL is allowed. */
void ts_scheduler_destroy(ts_scheduler *scheduler);

/* Runs the loop until a verifier is ready or the process is told to stop. Fails after `seconds`, or at once if all have
 * refused. */
ts_status ts_scheduler_await(ts_scheduler *scheduler, int seconds);

/* Takes over a client, which holds its place in the queue while its input arrives. It fails, and leaves the client
 * alone, only if the queue is full (TS_EXHAUSTED) or the service is draining (TS_UNAVAILABLE). */
ts_status ts_scheduler_submit(ts_scheduler *scheduler, const ts_client_kind *kind, void *client);

/* Call after each turn of the loop. Returns whether it wants another without waiting for an event. */
bool ts_scheduler_tick(ts_scheduler *scheduler);

bool ts_scheduler_is_serving(const ts_scheduler *scheduler); /* a verifier would take a new request */

/* The most tokens that a prompt and its output can come to: the model's context, or less if no verifier's cache holds
 * that. While there is no verifier, the last one counts. */
int ts_scheduler_context(const ts_scheduler *scheduler);

/* Refuses new calls from now on, and returns the number that are open. */
int ts_scheduler_drain(ts_scheduler *scheduler);

#endif
