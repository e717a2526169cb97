#include "cli/sampling_options.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const float LARGEST_BIAS = 100;

void ts_sampling_options_add(ts_options *table, ts_sampling_options *to) {
    *to = (ts_sampling_options){.values = {.top_p = 1, .repetition_penalty = 1}};
    ts_sampling *sampling = &to->values;
    const ts_option all[] = {
        {"top-k", "K", "sample among the K best tokens; 0 is all", TS_OPTION_INT, .to.integer = &to->top_k, .min = 0,
         .max = INT_MAX},
        {"top-p", "P", "sample among the fewest best tokens whose probabilities reach P", TS_OPTION_FLOAT,
         .to.real = &sampling->top_p, .min = 0, .max = 1},
        {"min-p", "P", "sample among the tokens at least P times as probable as the best", TS_OPTION_FLOAT,
         .to.real = &sampling->min_p, .min = 0, .max = 1},
        {"repetition-penalty", "R", "scale down the logits of tokens in the prompt or the output", TS_OPTION_FLOAT,
         .to.real = &sampling->repetition_penalty, .min = 0.01, .max = 100},
        {"presence-penalty", "X", "take X from the logit of each token in the output", TS_OPTION_FLOAT,
         .to.real = &sampling->presence_penalty, .min = -2, .max = 2},
        {"frequency-penalty", "X", "take X from it for each time that it occurs there", TS_OPTION_FLOAT,
         .to.real = &sampling->frequency_penalty, .min = -2, .max = 2},
        {"logit-bias", "ID=BIAS", "add to one token's logit; may be repeated", TS_OPTION_STRINGS,
         .to.strings = &to->bias_words},
    };
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
        ts_options_add(table, all[i]);
    }
}

static bool parse_bias(const char *word, ts_logit_bias *out) {
    const char *sign = strchr(word, '=');
    uint64_t token = 0;
    if (sign == NULL || !ts_parse_decimal(word, (size_t)(sign - word), INT32_MAX, &token)) {
        return false;
    }
    char *end = NULL;
    *out = (ts_logit_bias){(int32_t)token, strtof(sign + 1, &end)};
    return end > sign + 1 && *end == '\0' && fabsf(out->bias) <= LARGEST_BIAS;
}

ts_status ts_sampling_options_finish(ts_sampling_options *options) {
    for (int i = 0; i < options->bias_words.count; i++) {
        const char *word = options->bias_words.values[i];
        if (!parse_bias(word, &options->biases[i])) {
            return TS_FAIL(TS_INVALID, "--logit-bias: '%s' is not a token id, '=' and a number from %g to %g", word,
                           (double)-LARGEST_BIAS, (double)LARGEST_BIAS);
        }
    }
    options->values.top_k = (uint32_t)options->top_k;
    options->values.biases = options->biases;
    options->values.bias_count = (size_t)options->bias_words.count;
    return TS_OK;
}
