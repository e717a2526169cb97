/* A sequence's sampling rules, as kernels see them. */
#ifndef TS_KERNELS_RULES_H
#define TS_KERNELS_RULES_H

#include <stdint.h>

enum {
    TS_MAX_TOP_LOGPROBS = 20
};

typedef struct ts_logit_bias {
    int32_t token;
    float bias;
} ts_logit_bias;

/* A rule that is 0 is not in use. */
typedef struct ts_span_rules {
    int32_t top_k;
    float top_p, min_p;
    float repetition_penalty, presence_penalty, frequency_penalty;
    int32_t prompt_length;          /* the tokens from this position on are the sequence's own output */
    int32_t first_bias, bias_count; /* in the batch's list; a span's are for different tokens */
} ts_span_rules;

#endif
