/* A request's sampling parameters, as one value that is copied whole from the API to every rank.
 * proto/treespec/v1/common.proto says what the fields mean. */
#ifndef TS_COMMON_BATCH_SAMPLING_H
#define TS_COMMON_BATCH_SAMPLING_H

#include "kernels/sampling.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    TS_MAX_LOGIT_BIASES = 1024
};

/* All zeros is greedy decoding with no logits processor. */
typedef struct ts_sampling {
    uint64_t seed;
    float temperature, top_p, min_p;
    float repetition_penalty, presence_penalty, frequency_penalty;
    uint32_t top_k, top_logprobs;
    const ts_logit_bias *biases; /* borrowed */
    size_t bias_count;
} ts_sampling;

/* Returns the name of a parameter in use other than temperature and seed, or NULL if there is none. */
static inline const char *ts_sampling_extra_in_use(const ts_sampling *sampling) {
    const struct {
        const char *name;
        bool in_use;
    } all[] = {
        {"top_k", sampling->top_k > 0},
        {"top_p", sampling->top_p > 0 && sampling->top_p < 1},
        {"min_p", sampling->min_p > 0},
        {"repetition_penalty", sampling->repetition_penalty != 0 && sampling->repetition_penalty != 1},
        {"presence_penalty", sampling->presence_penalty != 0},
        {"frequency_penalty", sampling->frequency_penalty != 0},
        {"logit_bias", sampling->bias_count > 0},
        {"top_logprobs", sampling->top_logprobs > 0},
    };
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
        if (all[i].in_use) {
            return all[i].name;
        }
    }
    return NULL;
}

#endif
