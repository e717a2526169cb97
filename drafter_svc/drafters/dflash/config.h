/* A DFlash, DFlash2 or DSpark drafter's sizes and settings, from a config.json in z-lab's form, SpecForge's, DeepSpec's
 * or that of the speculators library. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_DFLASH_CONFIG_H
#define TS_DRAFTER_SVC_DRAFTERS_DFLASH_CONFIG_H

#include "common/decoder/config.h"

enum {
    TS_MAX_DRAFTER_LAYERS = 64,
    TS_MAX_BLOCK = 64,
    TS_MAX_SELECTOR_K = 64,
};

typedef struct ts_dflash_config {
    ts_decoder_config decoder;
    int block; /* rows of a draft pass: the anchor, and then masks */
    /* Of a tree. Each mask predicts its own position; or, if this equals the block, each row predicts the next. */
    int depths;
    int markov_rank;               /* of DSpark's head, or 0 */
    int selector_rank, selector_k; /* of DFlash2's selector, or 0 */
    int vocabulary;                /* of the target that it was made for */
    int mask_token;
    int max_context;
    ts_taps taps;
    int draft_vocabulary; /* the outputs of its own head, or 0 if it uses the target's */
} ts_dflash_config;

/* Refuses, by name, any key that would change the mathematics and is not honoured; and, with both values, a drafter
 * made for another target. Vocabularies may differ by padding, beyond the `named_tokens` ids that the target's
 * tokenizer names (0 if it has none). */
ts_status ts_dflash_config_read(const ts_checkpoint *checkpoint, const ts_target_config *target, int named_tokens,
                                ts_dflash_config *out);

#endif
