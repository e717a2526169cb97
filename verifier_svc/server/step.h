/* One step of the engine, which the trees and prompts of all streams share. They each add items, the service runs it,
 * and they each collect their results. */
#ifndef TS_VERIFIER_SVC_SERVER_STEP_H
#define TS_VERIFIER_SVC_SERVER_STEP_H

#include "verifier_svc/server/sequences.h"

typedef struct ts_step {
    ts_verifier *verifier;
    const ts_taps *taps; /* of the streams that want features from it; NULL while none does */
    int count, rows, outputs;
    double prompt_work; /* by ts_chunk_work */
    bool others_decode; /* some sequence is past its prompt, whether or not this step has its tree */
    int tree_rows, tree_streams;

    /* Once it has run. */
    ts_status status; /* TS_INVALID if the engine refused it, for the reason in `refusal` */
    char refusal[TS_MAX_SEQUENCE_ERROR_BYTES];
    int tree_tokens;
    double seconds, device_seconds;

    ts_step_item items[TS_MAX_TREE_NODES];
    ts_step_result results[TS_MAX_TREE_NODES];
    const ts_sequence *sequences[TS_MAX_TREE_NODES]; /* by item */
    ts_mask_task mask_tasks[TS_MAX_TREE_NODES];
} ts_step;

void ts_step_clear(ts_step *step);

/* The rows that one more item may have. 0 if it wants other features than the step gives; `taps` is NULL for none. */
int ts_step_room(const ts_step *step, const ts_taps *taps, bool has_all_logits);

/* Adds a tree, or with no parents a piece of a prompt, and gives its index. There must be room. */
int ts_step_add(ts_step *step, const ts_taps *taps, const ts_sequence *sequence, ts_step_item item);

/* Fails only on a fault of the device. */
ts_status ts_step_run(ts_step *step);

/* Fails if an item has no result, because the step was refused. In a step that ran, it fails if the item's constraint
 * has, or with TS_INTERNAL if the target could not choose the token after its last row; the sequence is then lost. */
ts_status ts_step_check_item(const ts_step *step, int item);

#endif
