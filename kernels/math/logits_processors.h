/* What the sampling parameters do to one token or one row, on both devices.
 *
 * top_k and top_p both ask for the best tokens whose weights add up to some amount: a token weighs 1 for top_k, and
 * its probability for top_p. The last of those is found without sorting, one digit of its key at a time: a histogram of
 * weights by the next digit shows which bin it is in. Weights are integers, so the order of addition changes nothing.
 */
#ifndef TS_KERNELS_MATH_LOGITS_PROCESSORS_H
#define TS_KERNELS_MATH_LOGITS_PROCESSORS_H

#include "kernels/math/formulas.h"
#include "kernels/math/visibility.h"
#include "kernels/sampling.h"

#include <float.h>

/* ---- Rows ---- */

typedef struct ts_logit_row {
    int index;    /* in the batch */
    int position; /* of the row's own token */
    ts_span span;
    ts_logits_processors processors;
} ts_logit_row;

/* Padding is a greedy row with no processors. */
TS_INLINE ts_logit_row ts_logit_row_at(const ts_logit_rows *rows, int output) {
    ts_logit_row row;
    memset(&row, 0, sizeof row);
    row.index = rows->output_rows[output];
    ts_row place = rows->batch.rows[row.index];
    if (place.span >= 0) {
        row.position = place.position;
        row.span = rows->batch.spans[place.span];
        if (rows->processors != NULL) {
            row.processors = rows->processors[place.span];
        }
    }
    return row;
}

TS_INLINE bool ts_has_penalty(const ts_logits_processors *processors) {
    return processors->repetition_penalty != 0.0F || processors->presence_penalty != 0.0F ||
           processors->frequency_penalty != 0.0F;
}

TS_INLINE bool ts_changes_choice(const ts_logits_processors *processors) {
    return processors->top_k > 0 || processors->top_p > 0.0F || processors->min_p > 0.0F ||
           processors->bias_count > 0 || ts_has_penalty(processors);
}

/* ---- Masks ---- */

TS_INLINE float ts_masked_logit(const ts_mask_logits_params *params, int output, int32_t token, float logit) {
    int32_t index = params->mask_of_row[output];
    size_t words = ts_token_mask_words(params->rows.vocabulary);
    return index < 0 || ts_token_mask_allows(params->masks + index * words, token) ? logit : -INFINITY;
}

/* ---- Penalties ---- */

/* The first position whose token a penalty counts; the last is the row's own. */
TS_INLINE int ts_first_counted(const ts_process_logits_params *params, const ts_logit_row *row) {
    if (params->history == NULL || !ts_has_penalty(&row->processors)) {
        return row->position + 1;
    }
    return row->processors.repetition_penalty != 0.0F ? 0 : row->processors.prompt_length;
}

/* A committed token, one of the row's ancestors, or its own. */
TS_INLINE int32_t ts_token_seen_at(const ts_process_logits_params *params, const ts_logit_row *row, int position) {
    const ts_batch *batch = &params->rows.batch;
    int depth = position - row->span.prefix;
    if (depth < 0) {
        return params->history[ts_slot(batch->pages, &row->span, position)];
    }
    const uint32_t *mask = batch->mask + (size_t)row->index * TS_MASK_WORDS;
    return batch->tokens[row->span.first_row + (row->span.is_tree ? ts_ancestor_at_depth(mask, depth) : depth)];
}

/* A token's tally has this bit if the prompt holds it, and grows by the other each time that the output does. */
enum {
    TS_IN_PROMPT = 1,
    TS_IN_OUTPUT = 2,
};

TS_INLINE float ts_penalised(const ts_logits_processors *processors, float logit, uint32_t tally) {
    if (tally == 0) {
        return logit;
    }
    if (processors->repetition_penalty != 0.0F) {
        logit = logit > 0.0F ? fminf(logit / processors->repetition_penalty, FLT_MAX)
                             : logit * processors->repetition_penalty;
    }
    uint32_t times = tally / TS_IN_OUTPUT;
    return times > 0 ? logit - ((float)times * processors->frequency_penalty + processors->presence_penalty) : logit;
}

/* ---- The search for a cutoff ---- */

enum {
    TS_DIGIT_BITS = 10,
    TS_DIGIT_BINS = 1 << TS_DIGIT_BITS,
    TS_MOST_DIGITS = 6,
    TS_MAX_PROCESSED_VOCABULARY = 1 << 24,
    TS_MASS_BITS = 38, /* the best token weighs 2 to this power, so a whole row's weight fits in 64 bits */
};

/* The bits of a key that hold the id: enough for the vocabulary, and whole digits together with the logit's 32. */
TS_INLINE int ts_id_bits(int vocabulary) {
    int bits = 4 * TS_DIGIT_BITS - 32;
    while (vocabulary > 1LL << bits) {
        bits += TS_DIGIT_BITS;
    }
    return bits;
}

TS_INLINE int ts_key_digits(int id_bits) {
    return (32 + id_bits) / TS_DIGIT_BITS;
}

/* In the order of ts_rank_key, in fewer bits. */
TS_INLINE uint64_t ts_order_key(float logit, int32_t token, int id_bits) {
    return (uint64_t)ts_score_level(logit) << id_bits | ((1ULL << id_bits) - 1 - (uint64_t)token);
}

typedef enum ts_weighing {
    TS_BY_COUNT, /* top_k */
    TS_BY_MASS,  /* top_p, among the tokens that top_k left */
} ts_weighing;

TS_INLINE bool ts_is_searched(const ts_logits_processors *processors, ts_weighing weighing) {
    return weighing == TS_BY_COUNT ? processors->top_k > 0 : processors->top_p > 0.0F;
}

typedef struct ts_search {
    ts_cutoff cutoff; /* by the processors that are done with */
    uint64_t digits;  /* of the last kept token's key, as far as they are known */
    uint64_t wanted;  /* the weight still to be taken from the tokens whose keys begin so */
} ts_search;

/* With min_p in effect. */
TS_INLINE ts_search ts_search_start(const ts_logit_row *row, float highest, int id_bits) {
    ts_search search = {{0, highest}, 0, 0};
    if (row->processors.min_p > 0.0F) {
        float lowest = highest + row->span.temperature * logf(row->processors.min_p);
        search.cutoff.floor = (uint64_t)ts_score_level(lowest) << id_bits;
    }
    return search;
}

/* The bin that a key counts in at digit number `digit`, or -1 if it does not count. */
TS_INLINE int ts_search_bin(const ts_search *search, uint64_t key, int digit, int id_bits) {
    uint64_t leading = key >> (ts_key_digits(id_bits) - 1 - digit) * TS_DIGIT_BITS;
    bool counts = key >= search->cutoff.floor && leading >> TS_DIGIT_BITS == search->digits;
    return counts ? (int)(leading % TS_DIGIT_BINS) : -1;
}

TS_INLINE uint64_t ts_token_weight(const ts_logit_row *row, ts_weighing weighing, float logit, float highest) {
    if (weighing == TS_BY_COUNT) {
        return 1;
    }
    float ratio = expf((logit - highest) / row->span.temperature);
    return ratio > 0.0F ? (uint64_t)(ratio * (float)(1ULL << TS_MASS_BITS)) : 0; /* NaN weighs nothing */
}

/* The weight that a processor keeps, out of its first histogram's total. It is at least 1, and at most any other total.
 */
TS_INLINE uint64_t ts_kept_weight(const ts_logits_processors *processors, ts_weighing weighing, uint64_t total) {
    uint64_t kept =
        weighing == TS_BY_COUNT ? (uint64_t)processors->top_k : (uint64_t)ceil((double)total * processors->top_p);
    kept = kept < total ? kept : total;
    return kept > 0 ? kept : 1;
}

/* Goes into `bin`, the bins above which weigh `above`. After the last digit the search is ready for the next processor.
 */
TS_INLINE ts_search ts_search_enter(ts_search search, int bin, uint64_t above, int digit, int id_bits) {
    search.digits = search.digits << TS_DIGIT_BITS | (uint64_t)bin;
    search.wanted -= above;
    if (digit == ts_key_digits(id_bits) - 1) {
        search.cutoff.floor = ts_higher_key(search.cutoff.floor, search.digits);
        search.digits = 0;
    }
    return search;
}

/* ---- Drawing ---- */

/* The token with the greatest of these is drawn. It is 0 for one that was cut off. */
TS_INLINE uint64_t ts_draw_key(ts_chooser chooser, ts_cutoff cutoff, float logit, int32_t token, int id_bits) {
    if (ts_order_key(logit, token, id_bits) < cutoff.floor) {
        return 0;
    }
    return ts_rank_key(ts_choice_score(chooser, logit, cutoff.highest, token), token);
}

TS_INLINE float ts_raw_logprob(const ts_draw_params *params, int output, int32_t token) {
    ts_normaliser whole = ts_normaliser_of(params->partials + output, params->ranks, params->partial_step);
    return ts_logprob(whole, params->logits[(size_t)output * params->rows.vocabulary + token]);
}

/* `best` is the row's greatest ts_draw_key, or 0 if its processors do not change its choice. */
TS_INLINE ts_choice ts_drawn_choice(const ts_draw_params *params, int output, uint64_t best) {
    ts_chooser chooser = ts_chooser_of_row(&params->rows.batch, params->rows.output_rows[output]);
    ts_choice choice = ts_combine_argmax(chooser, params->partials + output, params->ranks, params->partial_step);
    if (choice.token >= 0 && best != 0) {
        choice.token = ts_ranked_id(best);
        choice.logprob = ts_raw_logprob(params, output, choice.token);
    }
    return choice;
}

TS_INLINE void ts_write_alternative(const ts_draw_params *params, int output, int place) {
    int32_t token = params->top_tokens[(size_t)output * params->top_count + place];
    ts_choice alternative = {token, ts_raw_logprob(params, output, token)};
    params->alternatives[(size_t)output * TS_MAX_TOP_LOGPROBS + place] = alternative;
}

#endif
