/* The tokens that a drafter can propose. Most have the target's output head, and so its ids. One with a reduced
 * vocabulary has a smaller head of its own, whose outputs, the draft ids, each stand for one of the target's tokens. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_VOCABULARY_H
#define TS_DRAFTER_SVC_DRAFTERS_VOCABULARY_H

#include "common/batch/sampling.h"
#include "common/weights/loader.h"

typedef struct ts_draft_vocabulary {
    int size, target_size;
    /* All NULL unless it is reduced. The loader's arena owns them. */
    int32_t *tokens, *device_tokens; /* [size]: the target's id for each draft id */
    int32_t *draft_ids;              /* [target_size], -1 for a token that is never proposed */
    ts_logit_bias *biases;           /* [sequences, TS_MAX_LOGIT_BIASES] */
} ts_draft_vocabulary;

/* Reads `d2t` from the loader's checkpoint, which is the drafter's. */
ts_draft_vocabulary ts_draft_vocabulary_load(ts_loader *loader, int size, int target_size, int sequences);

/* For a head that has the target's ids, but perhaps less of its padding. */
ts_draft_vocabulary ts_draft_vocabulary_leading(ts_loader *loader, int size, int target_size, int sequences);

/* Turns draft ids into the target's, in place. */
void ts_draft_vocabulary_name_tokens(const ts_draft_vocabulary *vocabulary, int32_t *ids, int count);

/* Gives `sampling` a copy of its biases in draft ids, valid until the next call for that `sequence`. */
void ts_draft_vocabulary_adapt_biases(const ts_draft_vocabulary *vocabulary, int sequence, ts_sampling *sampling);

/* Turns [rows, size] into [rows, target_size], in place. A token that is never proposed gets -FLT_MAX. */
ts_status ts_draft_vocabulary_spread_logits(const ts_draft_vocabulary *vocabulary, float *logits, size_t rows);

#endif
