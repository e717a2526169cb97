/* The messages of Drafter.Generate as plain structs; proto/treespec/v1/drafter.proto says what the fields mean. They
 * own nothing. */
#ifndef TS_COMMON_RPC_MESSAGES_GENERATE_MESSAGES_H
#define TS_COMMON_RPC_MESSAGES_GENERATE_MESSAGES_H

#include "common/batch/sampling.h"
#include "common/grammar/source.h"
#include "common/rpc/text.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    TS_MAX_REQUEST_ID_BYTES = 128
};

typedef struct ts_chat_message {
    ts_rpc_text role, content;
} ts_chat_message;

typedef struct ts_generate_chat {
    const ts_chat_message *messages;
    size_t message_count;
    bool no_thinking, split_reasoning;
} ts_generate_chat;

typedef struct ts_generate_request {
    bool has_text; /* the prompt is `text`; otherwise it is `token_ids` */
    ts_rpc_text text;
    const int32_t *token_ids;
    size_t token_count;
    uint32_t max_tokens;
    bool has_budget; /* otherwise the service chooses */
    uint32_t budget;
    const ts_rpc_text *stops;
    size_t stop_count;
    const int32_t *stop_token_ids;
    size_t stop_token_count;
    bool ignore_end_tokens;
    bool parse_special;
    ts_sampling sampling;
    const ts_generate_chat *chat; /* unless NULL, the prompt is this instead */
    bool is_chat, in_reasoning;   /* Building the prompt tells these, as in ts_commit_rules. They are not sent. */
    ts_rpc_text cache_salt, request_id;
    const char *api; /* for the log: "grpc", or an HTTP path. It lasts as long as the process, and is not sent. */

    /* Only `grammar_source` travels. The API that reads a request compiles it with ts_grammar_compile, off the
     * scheduler's thread, and keeps its reference as long as the request; the scheduler reads only `grammar`. */
    ts_grammar_source grammar_source;
    struct ts_grammar *grammar;

    uint32_t min_tokens;  /* No end token, stop token or stop string ends the output before it has this many. */
    bool prompt_logprobs; /* with sampling.top_logprobs alternatives at each position */
    bool prompt_only;     /* Generate nothing, whatever max_tokens is: one response has no tokens and is the last. */

    /* What the output is expected to resemble. The scheduler reads only the ids, which an API makes of the text with
     * ts_text_model_encode_prediction. */
    ts_rpc_text prediction_text;
    const int32_t *prediction_ids;
    size_t prediction_count;
} ts_generate_request;

typedef struct ts_generate_finish {
    bool stopped;         /* by a token or a string; otherwise by a limit on length */
    uint32_t stop_string; /* which string that was, counted from 1, or 0. It is not sent. */
    uint32_t prompt_tokens, completion_tokens;
    const uint32_t *accept_lengths; /* [rounds] */
    size_t rounds;
    double prefill_seconds, decode_seconds;
    double drafter_device_seconds, verifier_device_seconds;
    uint32_t cached_tokens, draft_nodes, preemptions, failovers;
} ts_generate_finish;

typedef struct ts_generate_response {
    const int32_t *prompt_ids; /* in the first message only */
    size_t prompt_count;
    const int32_t *token_ids; /* [token_count] */
    const float *logprobs;    /* [token_count] */
    size_t token_count;
    ts_rpc_text text;
    bool finished; /* this is the last message, and `finish` is set */
    ts_generate_finish finish;
    const int32_t *top_token_ids; /* [token_count, top_count] */
    const float *top_logprobs;    /* [token_count, top_count] */
    size_t top_count;
    ts_rpc_text reasoning;
    /* In the first message, if they were asked for: of each of the prompt's tokens but its first, which has none. */
    size_t prompt_logprob_count;
    const float *prompt_logprobs;        /* [prompt_logprob_count] */
    const int32_t *prompt_top_token_ids; /* [prompt_logprob_count, top_count] */
    const float *prompt_top_logprobs;    /* [prompt_logprob_count, top_count] */
} ts_generate_response;

#endif
