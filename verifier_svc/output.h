/* The logits of a step, which the ranks hold by slices of the vocabulary, and the tokens chosen from them. */
#ifndef TS_VERIFIER_SVC_OUTPUT_H
#define TS_VERIFIER_SVC_OUTPUT_H

#include "verifier_svc/target_weights.h"

typedef struct ts_output {
    ts_device *device;
    const ts_target_config *config;
    ts_ranks ranks;
    ts_view logits;     /* float32 [max_rows, this rank's tokens] */
    ts_choice *choices; /* [max_rows] */
    /* With several ranks: */
    ts_vote *votes, *all_votes;
    float *gathered; /* some rows of every rank's logits */
} ts_output;

/* The arena owns the memory, and the config must outlive it. */
ts_output ts_output_create(ts_device *device, ts_arena *arena, const ts_target_config *config, int max_rows,
                           ts_ranks ranks);

/* Queues the choices. Ranks exchange one vote a row, not their logits, and all count the same votes alike. */
void ts_output_choose(const ts_output *output, const ts_stage *stage);

/* On every rank. Waits, and copies whole rows of the logits, [rows, vocabulary], unless `out` is NULL. */
ts_status ts_output_read_logits(const ts_output *output, int first_row, int rows, float *out);

#endif
