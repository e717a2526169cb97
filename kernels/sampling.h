/* The operations that put a request's sampling parameters into effect. They bind like those of ops.h.
 *
 * They work on whole rows of logits. Ranks that hold slices of the vocabulary first shard the rows among
 * themselves, so that each row has one owner. */
#ifndef TS_KERNELS_SAMPLING_H
#define TS_KERNELS_SAMPLING_H

#include "kernels/base/inline.h"
#include "kernels/collective.h"
#include "kernels/ops.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    TS_MAX_TOP_LOGPROBS = 20
};

typedef struct ts_logit_bias {
    int32_t token;
    float bias;
} ts_logit_bias;

/* One sequence's logits processors, as the kernels see them. One that is 0 is not in use. */
typedef struct ts_logits_processors {
    int32_t top_k;
    float top_p, min_p;
    float repetition_penalty, presence_penalty, frequency_penalty;
    int32_t prompt_length;          /* the tokens from this position on are the sequence's own output */
    int32_t first_bias, bias_count; /* in the batch's list; a span's are for different tokens */
} ts_logits_processors;

/* Some rows of logits, and where each stands in its batch. */
typedef struct ts_logit_rows {
    ts_batch batch;                         /* after ts_op_layout */
    const ts_logits_processors *processors; /* [batch.span_count] */
    const int32_t *output_rows;             /* [count]: the row of the batch that each belongs to */
    int count, vocabulary;
} ts_logit_rows;

/* Makes whole rows out of every rank's slices of them. */
typedef struct ts_join_slices_params {
    float *out;          /* [rows, vocabulary] */
    const float *slices; /* rank r's are [rows, starts[r + 1] - starts[r]], from element r * rank_step on */
    size_t rank_step;
    int rows, ranks;
    int starts[TS_MAX_RANKS + 1]; /* each rank's first token, and then the vocabulary's size */
} ts_join_slices_params;
void ts_op_join_slices(ts_device *device, const ts_join_slices_params *params);

/* A token mask allows token t if bit t % 32 of its word t / 32 is set. */
TS_INLINE int ts_token_mask_words(int vocabulary) {
    return (vocabulary + 31) / 32;
}

TS_INLINE bool ts_token_mask_allows(const uint32_t *mask, int32_t token) {
    return (mask[token / 32] >> token % 32 & 1U) != 0;
}

TS_INLINE void ts_token_mask_set(uint32_t *mask, int32_t token, bool allowed) {
    uint32_t bit = 1U << token % 32;
    mask[token / 32] = allowed ? mask[token / 32] | bit : mask[token / 32] & ~bit;
}

/* Copies rows of logits, with -inf for each token that the row's mask does not allow. It comes before
 * ts_op_process_logits, which then works in place, and like that it passes over a row whose processors do not change
 * its choice. */
typedef struct ts_mask_logits_params {
    float *masked;       /* [rows.count, vocabulary] */
    const float *logits; /* the same */
    ts_logit_rows rows;
    const int32_t *mask_of_row; /* [rows.count]: an index into `masks`, or negative to allow every token */
    const uint32_t *masks;      /* [any number, ts_token_mask_words] */
} ts_mask_logits_params;
void ts_op_mask_logits(ts_device *device, const ts_mask_logits_params *params);

/* Which tokens of a row may be drawn. */
typedef struct ts_cutoff {
    uint64_t floor; /* the lowest ts_order_key among them (logits_processors.h), or less */
    float highest;  /* of the row's adjusted logits */
} ts_cutoff;

/* Applies bias and penalties, and finds where min_p, top_k and top_p cut the result. Of equal logits the lower id ranks
 * higher. Nothing is written for a row whose processors do not change its choice. */
typedef struct ts_process_logits_params {
    float *adjusted;     /* [rows.count, vocabulary]; may be `logits` */
    ts_cutoff *cutoffs;  /* [rows.count] */
    const float *logits; /* [rows.count, vocabulary] */
    ts_logit_rows rows;
    const ts_logit_bias *biases; /* One whose token is negative adds nothing. */
    /* [slots], as ts_op_accept keeps it: the committed tokens. If it is NULL there are no penalties. */
    const int32_t *history;
    bool any_top_k, any_top_p; /* whether a row may have one; false saves a GPU the launches */
} ts_process_logits_params;
void ts_op_process_logits(ts_device *device, const ts_process_logits_params *params);

/* Chooses as ts_op_choose does, but from the adjusted logits that reach the cutoff. A row whose processors do not
 * change its choice gets exactly what ts_op_combine_argmax would give it. Log-probabilities are those of the raw
 * logits. */
typedef struct ts_draw_params {
    ts_choice *choices;  /* [rows.count] */
    const float *logits; /* as in ts_op_process_logits, with its results */
    const float *adjusted;
    const ts_cutoff *cutoffs;
    ts_logit_rows rows;
    const ts_partial_argmax
        *partials; /* ts_op_choose's, on the raw logits: rank r's for row i is at r * partial_step + i */
    int ranks, partial_step;
    /* If top_count is not 0, that many of each row of `alternatives` get `top_tokens` and their log-probabilities. */
    ts_choice *alternatives;   /* [rows.count, TS_MAX_TOP_LOGPROBS] */
    const int32_t *top_tokens; /* [rows.count, top_count], from ts_op_top_k */
    int top_count;
} ts_draw_params;
void ts_op_draw(ts_device *device, const ts_draw_params *params);

/* For a drafter. Turns its logits into scores whose softmax is each token's chance of being the target's choice, given
 * the noise that the target will use. Greedy rows stay as they are. */
typedef struct ts_blend_noise_params {
    float *logits; /* [rows.count, vocabulary] */
    const ts_cutoff
        *cutoffs; /* [rows.count], from ts_op_process_logits in place; or NULL, and rows.processors is not read */
    ts_logit_rows rows;
    const int32_t
        *tokens;      /* [vocabulary]: the target's id for each column, which keys its noise; NULL if they are equal */
    int lead;         /* A row predicts the token that lies this many positions after its own. */
    bool is_stepwise; /* A row has seen every token before that one. Otherwise its span's first row is the anchor. */
} ts_blend_noise_params;
void ts_op_blend_noise(ts_device *device, const ts_blend_noise_params *params);

#ifdef __cplusplus
}
#endif
#endif
