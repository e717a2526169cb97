/* The inside of a ts_dflash: dflash.c loads it and allocates its buffers, and passes.c runs it. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_DFLASH_INTERNAL_H
#define TS_DRAFTER_SVC_DRAFTERS_DFLASH_INTERNAL_H

#include "common/batch/sampling_builder.h"
#include "drafter_svc/drafters/dflash/dflash.h"
#include "drafter_svc/drafters/dflash/model.h"
#include "drafter_svc/drafters/vocabulary.h"

struct ts_dflash {
    ts_device *device;
    ts_arena *arena;
    ts_dflash_config config;
    ts_model_limits limits;
    ts_draft_vocabulary vocabulary;
    ts_dflash_model model;
    ts_cache cache;
    ts_memory_plan plan;
    ts_step_item *items; /* [max_sequences], for either pass */

    ts_batch_builder context_stage;
    ts_view host_features, features; /* [max_rows, the width of the extend in hand] */
    bool projected;
    ts_view context; /* [max_rows, hidden] */

    ts_batch_builder block_stage;
    int32_t *block_tokens; /* in host memory: [max_sequences, block] */
    ts_view logits;
    ts_sampling_builder processors;
    ts_cutoff *cutoffs;        /* one for each row of the logits */
    bool any_noise;            /* in the draft in hand */
    int32_t *candidate_tokens; /* [max_sequences, block - 1, k] */
    float *candidate_logprobs;
    char *trees, *host_trees;
    int tree_count, tree_room; /* of the draft in hand */
};

#endif
