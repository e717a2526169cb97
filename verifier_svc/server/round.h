/* Answers one TreeBatch: checks every tree, runs the sound ones in as many steps as the engine's limits need, and sends
 * one Acceptance. */
#ifndef TS_VERIFIER_SVC_SERVER_ROUND_H
#define TS_VERIFIER_SVC_SERVER_ROUND_H

#include "verifier_svc/server/step.h"

typedef struct ts_round ts_round;

/* Fails only if the batch cannot be answered tree by tree. What the batch points to must outlive the round. */
ts_status ts_round_create(ts_peer *peer, const ts_tree_batch *batch, ts_round **out);
void ts_round_destroy(ts_round *round); /* NULL is allowed */

/* Adds as many of its next trees as the step has room for. */
void ts_round_offer(ts_round *round, ts_step *step);

/* Call after each offer, once the step has run, unless it was empty. Sends the answer when every tree has its own.
 * Fails only on a fault of the device. */
ts_status ts_round_collect(ts_round *round, const ts_step *step, bool *done);

#endif
