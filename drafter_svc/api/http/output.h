/* An output delta: what a request has yielded since its connection last looked, over any number of rounds. */
#ifndef TS_DRAFTER_SVC_API_HTTP_OUTPUT_H
#define TS_DRAFTER_SVC_API_HTTP_OUTPUT_H

#include "common/base/buffer.h"

#include <stdbool.h>
#include <stdint.h>

/* As in ts_generate_finish. The counts are those so far. */
typedef struct ts_output_finish {
    bool stopped;
    uint32_t stop_string, completion_tokens, cached_tokens;
} ts_output_finish;

typedef struct ts_token_scores {
    ts_buffer logprobs;                 /* float: [tokens] */
    ts_buffer top_tokens, top_logprobs; /* int32_t and float: [tokens, top_logprobs] */
} ts_token_scores;

typedef struct ts_output_delta {
    ts_buffer tokens; /* int32_t */
    ts_token_scores scores;
    ts_token_scores prompt_scores; /* in the first, if they were asked for: those of all its tokens but the first */
    ts_buffer text;

    bool last;
    unsigned failure; /* with the last: an HTTP status, or 0 if the result is complete */
    ts_output_finish finish;
} ts_output_delta;

static inline size_t ts_output_delta_count(const ts_output_delta *delta) {
    return delta->tokens.bytes / sizeof(int32_t);
}

static inline void ts_token_scores_free(ts_token_scores *scores) {
    ts_buffer_free(&scores->logprobs);
    ts_buffer_free(&scores->top_tokens);
    ts_buffer_free(&scores->top_logprobs);
}

static inline void ts_output_delta_free(ts_output_delta *delta) {
    ts_buffer_free(&delta->tokens);
    ts_token_scores_free(&delta->scores);
    ts_token_scores_free(&delta->prompt_scores);
    ts_buffer_free(&delta->text);
}

#endif
