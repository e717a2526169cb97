/* DSpark's Markov head, which adds to each slot's logits a term of low rank that depends on the token before it. So one
 * pass of the body serves a whole tree, which then grows by beam search. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_DFLASH_MARKOV_H
#define TS_DRAFTER_SVC_DRAFTERS_DFLASH_MARKOV_H

#include "common/decoder/embedding.h"
#include "drafter_svc/drafters/beam.h"
#include "drafter_svc/drafters/dflash/config.h"

/* The loader's arena owns all that it points to. */
typedef struct ts_markov_head {
    ts_embedding factors; /* from a token to the low rank, and from that to the draft vocabulary */
    int depths;
    ts_view slot_logits; /* float32 [sequences * depths, vocabulary]: the body's */
    ts_view low_rank;    /* [beam rows, rank] */
    ts_beam beam;
} ts_markov_head;

ts_markov_head ts_markov_head_load(ts_loader *loader, const ts_dflash_config *config, int draft_vocabulary);

/* The candidates must have room for TS_MARKOV_LOGIT_ROWS, and outlive the head. */
enum {
    TS_MARKOV_LOGIT_ROWS = 2 * TS_MAX_BEAM_ROWS
};
void ts_markov_head_allocate(ts_markov_head *head, ts_arena *arena, const ts_candidates *candidates, int fixed_width);

/* Queues the growth of the beam's trees, which have been planted, from `slot_logits`. */
void ts_markov_head_grow(const ts_markov_head *head);

#endif
