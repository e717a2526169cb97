/* The inside of a ts_dflash: dflash.c loads it and allocates its buffers, and passes.c runs it. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_DFLASH_INTERNAL_H
#define TS_DRAFTER_SVC_DRAFTERS_DFLASH_INTERNAL_H

#include "drafter_svc/drafters/dflash/dflash.h"
#include "drafter_svc/drafters/dflash/markov.h"
#include "drafter_svc/drafters/dflash/model.h"
#include "drafter_svc/drafters/dflash/selector.h"

struct ts_dflash {
    ts_device *device;
    ts_arena *arena;
    ts_dflash_config config;
    ts_model_limits limits;
    ts_dflash_model model;
    ts_cache cache;
    ts_memory_plan plan;
    ts_step_item *items; /* [max_sequences], for either pass */

    ts_batch_builder context_stage;
    ts_view host_features, features; /* [max_rows, the width of the extend in hand] */
    bool projected;
    ts_view context; /* [max_rows, hidden] */

    int32_t *block_tokens; /* in host memory: [max_sequences, block] */
    ts_candidates candidates;
    ts_markov_head markov; /* if the config has its rank */
    ts_selector selector;  /* likewise; with neither the trees are DDTree's, and lie here: */
    char *trees, *host_trees;
    int tree_count, tree_room; /* of the draft in hand */
};

/* Where the body's logits go. */
static inline ts_view ts_dflash_slot_logits(const ts_dflash *dflash) {
    return dflash->config.markov_rank > 0 ? dflash->markov.slot_logits : dflash->candidates.logits;
}

#endif
