/* What the scheduler's files share: scheduler.c has the tick and the clients, admission.c puts requests on verifiers
 * and takes them off, prefill.c follows their prompts, rounds.c their rounds, and faults.c their retries. */
#ifndef TS_DRAFTER_SVC_SCHEDULER_INTERNAL_H
#define TS_DRAFTER_SVC_SCHEDULER_INTERNAL_H

#include "drafter_svc/scheduler/drafting.h"
#include "drafter_svc/scheduler/scheduler.h"
#include "drafter_svc/scheduler/tree_budget.h"
#include "drafter_svc/verifiers/pool.h"

struct ts_scheduler {
    const ts_models *models;
    ts_scheduler_options options;
    ts_verifier_pool pool;
    ts_drafting drafting;
    ts_tree_budget budgets;
    char device_id[TS_IDENTITY_BYTES];

    ts_request *requests; /* a list, in order of arrival */
    uint64_t last_sequence_id;
    double draft_retry_time; /* before which the queue waits for the drafter's cache, unless some is freed */
    bool draining;
    bool has_stranded;                    /* a request is waiting for any verifier that could take it */
    int usable;                           /* verifiers, as of this tick */
    uint32_t last_context;                /* of the verifier last seen ready */
    const double *drafter_device_seconds; /* NULL without a draft model */
    double verifier_device_seconds;

    /* Scratch for one function at a time. */
    ts_request *chosen[TS_MAX_BATCH_TREES];
    ts_path paths[TS_MAX_BATCH_TREES];
};

/* The time that each device has been waited for so far. */
static inline ts_device_seconds ts_scheduler_waited(const ts_scheduler *scheduler) {
    const double *drafter = scheduler->drafter_device_seconds;
    return (ts_device_seconds){drafter != NULL ? *drafter : 0, scheduler->verifier_device_seconds};
}

/* admission.c */

/* Places the queued requests that there is room for, and fails those that cannot be served. */
void ts_admit(ts_scheduler *scheduler);

/* Its prompt has ended, in whatever way, or the request is leaving before that. */
void ts_end_prompt(ts_request *request);

/* Frees its draft cache and puts it back in the queue, at its old place. With `release`, its sequence is open and will
 * be closed. */
void ts_unplace(ts_scheduler *scheduler, ts_request *request, bool release);

/* Takes the cache of the request that can best spare it, of those that are between rounds: on one verifier, or if that
 * is NULL, on the drafter. Returns the tokens that it held, or 0 if there is none. */
int ts_preempt(ts_scheduler *scheduler, const ts_replica *replica);

/* The same for the sake of a queued request, to which only one whose client is not reading gives way. */
bool ts_preempt_paused(ts_scheduler *scheduler, const ts_replica *replica);

/* Closes the link after a failure, whose cause is the thread's error message, and queues its requests again. */
void ts_fail_over(ts_scheduler *scheduler, ts_replica *replica, ts_status failure);

/* faults.c */

/* The request's verifier has failed it, for the reason in the thread's error message, with that many nodes in hand. It
 * is between rounds, and goes back to the queue or fails. With `starts_over`, it may go to a verifier with other bits.
 */
void ts_take_fault(ts_scheduler *scheduler, ts_request *request, int unverified_nodes, bool starts_over);

/* Call after it has gained tokens. Once it is past its faults, their verifiers are set aside. */
void ts_judge_faults(ts_scheduler *scheduler, ts_request *request);

/* These fail if the link must be closed. */

/* prefill.c */
ts_status ts_take_chunk(ts_scheduler *scheduler, ts_replica *replica, const ts_prefill_chunk *chunk);

/* rounds.c */
ts_status ts_start_round(ts_scheduler *scheduler, ts_replica *replica, bool *started);
ts_status ts_take_acceptance(ts_scheduler *scheduler, ts_replica *replica, const ts_acceptance *acceptance);

#endif
