/* Answers one Prefill: opens the sequence, takes what it can from the prefix cache, and runs the rest of the prompt a
 * piece at a time, sending features as they come. */
#ifndef TS_VERIFIER_SVC_SERVER_PREFILL_H
#define TS_VERIFIER_SVC_SERVER_PREFILL_H

#include "verifier_svc/server/step.h"

#include <sys/queue.h>

typedef struct ts_prefill_job {
    TAILQ_ENTRY(ts_prefill_job) turn; /* for its owner's queue */
    ts_peer *peer;
    ts_sequence *sequence;
    int length;         /* of the prompt */
    int sent;           /* positions that chunks have covered */
    int features_from;  /* the first position whose features are sent */
    int cacheable;      /* leading positions for which nothing is sent */
    size_t logit_bytes; /* sent for each position */
    size_t score_bytes; /* likewise, but for the last */
    bool is_held;       /* Its last piece waits for its grammar to be compiled. */
    int item;           /* its part in the step in hand, or -1 */
} ts_prefill_job;

/* Returns NULL if it has refused the request and answered so. Otherwise the caller frees it. */
ts_prefill_job *ts_prefill_job_create(ts_peer *peer, const ts_prefill *request);

/* Answers as TS_CANCELLED, and closes the sequence. */
void ts_prefill_job_cancel(const ts_prefill_job *job);

bool ts_prefill_job_can_run(const ts_prefill_job *job); /* If not, the loop wakes when it can. */
int ts_prefill_job_rows_left(const ts_prefill_job *job);

/* Adds its next piece, of at most `most_rows`, if the step has room and does not hold one already. */
void ts_prefill_job_offer(ts_prefill_job *job, ts_step *step, int most_rows);

/* Sends what the step gave it, if anything. Fails only on a fault of the device. */
ts_status ts_prefill_job_collect(ts_prefill_job *job, const ts_step *step, bool *done);

#endif
