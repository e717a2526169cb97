#include "common/rpc/messages/request_check.h"

#include <math.h>

ts_status ts_tokens_check(const char *what, const int32_t *tokens, size_t count, int vocabulary) {
    for (size_t i = 0; i < count; i++) {
        if (tokens[i] < 0 || tokens[i] >= vocabulary) {
            return TS_FAIL(TS_INVALID, "%s has token id %d at index %zu, outside the vocabulary of %d", what, tokens[i],
                           i, vocabulary);
        }
    }
    return TS_OK;
}

ts_status ts_prompt_check(const int32_t *tokens, size_t count, int vocabulary, int max_tokens) {
    if (count == 0) {
        return TS_FAIL(TS_INVALID, "the prompt is empty");
    }
    if (count > (size_t)max_tokens) {
        return TS_FAIL(TS_INVALID, "the prompt has %zu tokens, but the context has room for %d", count, max_tokens);
    }
    return ts_tokens_check("the prompt", tokens, count, vocabulary);
}

static ts_status check_temperature(float temperature) {
    if (!isfinite(temperature) || temperature < 0) {
        return TS_FAIL(TS_INVALID, "temperature is %g; it must be finite and not negative", (double)temperature);
    }
    return TS_OK;
}

static ts_status check_range(const char *name, double value, double lowest, double highest) {
    if (isnan(value) || value < lowest || value > highest) {
        return TS_FAIL(TS_INVALID, "%s is %g; it must be from %g to %g", name, value, lowest, highest);
    }
    return TS_OK;
}

static ts_status check_biases(const ts_logit_bias *biases, size_t count, int vocabulary) {
    if (count > TS_MAX_LOGIT_BIASES) {
        return TS_FAIL(TS_INVALID, "logit_bias has %zu entries; the limit is %d", count, TS_MAX_LOGIT_BIASES);
    }
    for (size_t i = 0; i < count; i++) {
        int32_t token = biases[i].token;
        if (token < 0 || token >= vocabulary) {
            return TS_FAIL(TS_INVALID, "logit_bias has token id %d, outside the vocabulary of %d", token, vocabulary);
        }
        TS_TRY(check_range("a logit_bias", biases[i].bias, -100, 100));
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (biases[earlier].token == token) {
                return TS_FAIL(TS_INVALID, "logit_bias has token id %d twice", token);
            }
        }
    }
    return TS_OK;
}

ts_status ts_sampling_check(const ts_sampling *sampling, int vocabulary) {
    TS_TRY(check_temperature(sampling->temperature));
    TS_TRY(check_range("top_p", sampling->top_p, 0, 1));
    TS_TRY(check_range("min_p", sampling->min_p, 0, 1));
    if (sampling->repetition_penalty != 0) {
        TS_TRY(check_range("repetition_penalty", sampling->repetition_penalty, 0.01F, 100));
    }
    TS_TRY(check_range("presence_penalty", sampling->presence_penalty, -2, 2));
    TS_TRY(check_range("frequency_penalty", sampling->frequency_penalty, -2, 2));
    TS_TRY(check_range("top_logprobs", sampling->top_logprobs, 0, fmin(TS_MAX_TOP_LOGPROBS, vocabulary)));
    return check_biases(sampling->biases, sampling->bias_count, vocabulary);
}
