/* Answers one Prefill: opens the sequence, and runs its prompt a step at a time, sending features as they come. */
#ifndef TS_VERIFIER_SVC_PREFILL_H
#define TS_VERIFIER_SVC_PREFILL_H

#include "verifier_svc/peer.h"

typedef struct ts_prefill_job ts_prefill_job;

/* Returns NULL if it has refused the request and answered so. What the request points to must outlive the job. */
ts_prefill_job *ts_prefill_job_create(ts_peer *peer, const ts_prefill *request);
void ts_prefill_job_destroy(ts_prefill_job *job); /* NULL is allowed */

/* Runs one step and sends its chunks. Fails only on a fault of the device. */
ts_status ts_prefill_job_step(ts_prefill_job *job, bool *done);

#endif
