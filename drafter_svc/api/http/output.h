/* An output delta: what a request has yielded since its connection last looked, over any number of rounds. */
#ifndef TS_DRAFTER_SVC_API_HTTP_OUTPUT_H
#define TS_DRAFTER_SVC_API_HTTP_OUTPUT_H

#include "common/base/buffer.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct ts_output_delta {
    ts_buffer tokens, logprobs;         /* int32_t and float: [tokens] */
    ts_buffer top_tokens, top_logprobs; /* the same types: [tokens, top_logprobs] */
    ts_buffer text;

    bool last;
    unsigned failure; /* with the last: an HTTP status, or 0 if the result is complete and the rest is set */
    bool stopped;
    uint32_t completion_tokens, cached_tokens;
} ts_output_delta;

static inline size_t ts_output_delta_count(const ts_output_delta *delta) {
    return delta->tokens.bytes / sizeof(int32_t);
}

static inline void ts_output_delta_free(ts_output_delta *delta) {
    ts_buffer_free(&delta->tokens);
    ts_buffer_free(&delta->logprobs);
    ts_buffer_free(&delta->top_tokens);
    ts_buffer_free(&delta->top_logprobs);
    ts_buffer_free(&delta->text);
}

#endif
