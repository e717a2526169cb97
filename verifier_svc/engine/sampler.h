/* The logits of a step, which the ranks hold by slices of the vocabulary, and the tokens chosen from them. */
#ifndef TS_VERIFIER_SVC_ENGINE_SAMPLER_H
#define TS_VERIFIER_SVC_ENGINE_SAMPLER_H

#include "common/batch/sampling_builder.h"
#include "verifier_svc/engine/target.h"

/* Where a rank applies sampling parameters to the rows that it owns, `rows` of them at a time. */
typedef struct ts_processor_buffers {
    int rows;
    float *whole;    /* with several ranks: [rows, vocabulary] */
    float *adjusted; /* [rows, vocabulary]; before that, the slices as they arrive */
    ts_cutoff *cutoffs;
    int32_t *top_tokens; /* [rows, TS_MAX_TOP_LOGPROBS] */
    float *top_logprobs;
    ts_choice *choices, *alternatives; /* with several ranks: the results, before they are gathered */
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
} ts_sampler;

/* The arena owns the memory, and the config must outlive it. */
ts_sampler ts_sampler_create(ts_device *device, ts_arena *arena, const ts_target_config *config, int max_rows,
                             ts_ranks ranks);

/* Queues the choices. Ranks exchange one partial a row, not their logits, and all count the same partials alike. */
void ts_sampler_choose(const ts_sampler *output, const ts_batch_builder *stage);

/* The same for a batch that has processors, and the alternatives if any item wants them. Logits processors need whole
 * rows, so the ranks shard the rows in an all-to-all, and then gather each owner's choices. `history` is as in
 * ts_process_logits_params. */
void ts_sampler_choose_processed(const ts_sampler *output, const ts_sampling_builder *processors,
                                 const int32_t *history);

/* On every rank. Waits, and copies whole rows of the logits, [rows, vocabulary], unless `out` is NULL. */
ts_status ts_sampler_read_logits(const ts_sampler *output, int first_row, int rows, float *out);

#endif
