/* Decides what happens next to each request: admission in order of arrival, then rounds, in which all running requests
 * share one batch. One prompt and one batch are with the verifier at a time. */
#ifndef TS_DRAFTER_SVC_SCHEDULER_H
#define TS_DRAFTER_SVC_SCHEDULER_H

#include "drafter_svc/link.h"

typedef struct ts_scheduler ts_scheduler;

typedef struct ts_scheduler_options {
    int default_budget; /* -1 is auto */
    int max_queue;      /* requests that have not been admitted */
} ts_scheduler_options;

/* The link, with its models, must outlive the scheduler. */
ts_status ts_scheduler_create(ts_link *link, ts_scheduler_options options, ts_scheduler **out);

/* Calls that are not over end as TS_UNAVAILABLE. NULL is allowed. */
void ts_scheduler_destroy(ts_scheduler *scheduler);

/* Takes over a Generate call; a ts_call_handler. */
void ts_scheduler_add(void *scheduler, ts_stream *client);

/* Does all that can be done without waiting. Call after each turn of the loop. */
void ts_scheduler_turn(ts_scheduler *scheduler);

#endif
