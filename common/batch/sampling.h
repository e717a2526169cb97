/* What a request may ask of the choice of tokens, besides temperature and seed. proto/treespec/v1/common.proto says
 * what the fields mean. */
#ifndef TS_COMMON_BATCH_SAMPLING_H
#define TS_COMMON_BATCH_SAMPLING_H

#include "kernels/rules.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    TS_MAX_LOGIT_BIASES = 1024
};

/* All zeros asks for nothing. */
typedef struct ts_sampling_rules {
    uint32_t top_k;
    float top_p, min_p;
    float repetition_penalty, presence_penalty, frequency_penalty;
    uint32_t top_logprobs;
    const ts_logit_bias *biases; /* borrowed */
    size_t bias_count;
} ts_sampling_rules;

/* The name of a rule that asks for something, or NULL if none does. */
static inline const char *ts_sampling_rule_in_use(const ts_sampling_rules *rules) {
    const struct {
        const char *name;
        bool in_use;
    } all[] = {
        {"top_k", rules->top_k > 0},
        {"top_p", rules->top_p > 0 && rules->top_p < 1},
        {"min_p", rules->min_p > 0},
        {"repetition_penalty", rules->repetition_penalty != 0 && rules->repetition_penalty != 1},
        {"presence_penalty", rules->presence_penalty != 0},
        {"frequency_penalty", rules->frequency_penalty != 0},
        {"logit_bias", rules->bias_count > 0},
        {"top_logprobs", rules->top_logprobs > 0},
    };
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
        if (all[i].in_use) {
            return all[i].name;
        }
    }
    return NULL;
}

#endif
