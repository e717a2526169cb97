/* Answers one TreeBatch: checks every tree, runs the sound ones in as many steps as the engine's limits need, and sends
 * one Acceptance. */
#ifndef TS_VERIFIER_SVC_ROUND_H
#define TS_VERIFIER_SVC_ROUND_H

#include "verifier_svc/peer.h"

typedef struct ts_round ts_round;

/* Fails only if the batch cannot be answered tree by tree. What the batch points to must outlive the round. */
ts_status ts_round_create(ts_peer *peer, const ts_tree_batch *batch, ts_round **out);
void ts_round_destroy(ts_round *round); /* NULL is allowed */

/* Runs one step, and after the last sends the answer. Fails only on a fault of the device. */
ts_status ts_round_step(ts_round *round, bool *done);

#endif
