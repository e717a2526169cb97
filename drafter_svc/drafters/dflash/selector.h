/* DFlash2's candidate selector. Each slot keeps its best few tokens, and a term of low rank scores each of those after
 * each one of the slot before. The device gives all those edges at once, and the host finds the best tree in them. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_DFLASH_SELECTOR_H
#define TS_DRAFTER_SVC_DRAFTERS_DFLASH_SELECTOR_H

#include "drafter_svc/drafters/candidates.h"
#include "drafter_svc/drafters/dflash/config.h"
#include "drafter_svc/drafters/drafter.h"

/* The loader's arena owns all that it points to, but for the candidates. */
typedef struct ts_selector {
    ts_matrix *projection; /* from a slot's state to the low rank */
    const ts_candidates *candidates;
    ts_score_edges_params edges; /* but for the batch and its count of trees */
    /* In host memory, as the device has them. */
    int32_t *tokens;
    float *logprobs, *scores;
    ts_tree_room *trees; /* [sequences] */
} ts_selector;

ts_selector ts_selector_load(ts_loader *loader, const ts_dflash_config *config);

/* The candidates must have room for the config's selector_k, and outlive the selector. */
void ts_selector_allocate(ts_selector *selector, ts_arena *arena, const ts_candidates *candidates);

/* Queues the scoring of the staged blocks, from the candidates that have been found and the body's normed rows. */
void ts_selector_score(const ts_selector *selector, ts_view normed, int trees);

/* After a sync. The tree is valid until the next one of that index. */
ts_draft_tree ts_selector_tree(const ts_selector *selector, int index, int32_t root, int budget);

#endif
