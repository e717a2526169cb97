/* The logits of a step, which the ranks hold by slices of the vocabulary, and the tokens chosen from them. */
#ifndef TS_VERIFIER_SVC_ENGINE_SAMPLER_H
#define TS_VERIFIER_SVC_ENGINE_SAMPLER_H

#include "common/batch/sampling_builder.h"
#include "common/batch/token_masks.h"
#include "verifier_svc/engine/target.h"

/* Where a rank applies sampling parameters to the rows that it owns, `rows` of them at a time. */
typedef struct ts_processor_buffers {
    int rows;
    float *whole;    /* with several ranks: [rows, vocabulary] */
    float *adjusted; /* [rows, vocabulary]; before that, the slices as they arrive */
    ts_cutoff *cutoffs;
    int32_t *top_tokens; /* [rows, TS_MAX_TOP_LOGPROBS] */
    float *top_logprobs;
    ts_choice *choices, *alternatives, *scores; /* with several ranks: the results, before they are gathered */
} ts_processor_buffers;

typedef struct ts_sampler {
    ts_device *device;
    const ts_target_config *config;
    ts_ranks ranks;
    ts_view logits;                             /* float32 [max_rows, this rank's tokens] */
    ts_choice *choices;                         /* [max_rows] */
    ts_choice *alternatives;                    /* [max_rows, TS_MAX_TOP_LOGPROBS] */
    ts_partial_argmax *partials, *all_partials; /* the same, with one rank */
    float *gathered;                            /* with several ranks: some rows of every rank's logits */
    ts_processor_buffers processing;

    int32_t *mask_of_output; /* this and `masks` are the device's copy of a ts_token_masks */
    uint32_t *masks;
    int32_t *scored;   /* [max_rows]: the tokens to score */
    ts_choice *scores; /* [max_rows, TS_MAX_TOP_LOGPROBS], of which each row's first is set */
} ts_sampler;

/* The arena owns the memory, and the config must outlive it. */
ts_sampler ts_sampler_create(ts_device *device, ts_arena *arena, const ts_target_config *config, int max_rows,
                             ts_ranks ranks);

/* Queues the choices. Ranks exchange one partial a row, not their logits, and all count the same partials alike. */
void ts_sampler_choose(const ts_sampler *output, const ts_batch_builder *stage);

/* Queues the copy of a step's masks, for a batch that has them. */
void ts_sampler_set_masks(const ts_sampler *output, const ts_token_masks *masks);

/* The same as ts_sampler_choose for a batch that has processors, with alternatives and scores if any item wants them.
 * Logits processors need whole rows, so the ranks shard the rows in an all-to-all, and then gather each owner's
 * choices. `history` is as in ts_process_logits_params. */
void ts_sampler_choose_processed(const ts_sampler *output, const ts_sampling_builder *processors,
                                 const int32_t *history);

/* On every rank. Waits, and copies whole rows of the logits, [rows, vocabulary], unless `out` is NULL. */
ts_status ts_sampler_read_logits(const ts_sampler *output, int first_row, int rows, float *out);

#endif
