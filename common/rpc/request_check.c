#include "common/rpc/request_check.h"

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

ts_status ts_temperature_check(float temperature) {
    if (!isfinite(temperature) || temperature < 0) {
        return TS_FAIL(TS_INVALID, "temperature is %g; it must be finite and not negative", (double)temperature);
    }
    return TS_OK;
}
