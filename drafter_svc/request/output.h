/* The one owner of a request's output. It passes accepted tokens through the stop conditions and the incremental
 * detokenizer, keeps them until they are sent, and measures the latencies between them. */
#ifndef TS_DRAFTER_SVC_REQUEST_OUTPUT_H
#define TS_DRAFTER_SVC_REQUEST_OUTPUT_H

#include "common/rpc/messages/generate_messages.h"
#include "drafter_svc/request/text_model.h"

/* How long the services have waited for their devices: the drafter for all its work, the verifiers for their rounds. */
typedef struct ts_device_seconds {
    double drafter, verifier;
} ts_device_seconds;

/* The target's choices along one accepted path, or the one after a prompt. It points into the verifier's answer. */
typedef struct ts_path {
    int length; /* 0 if the verifier gave `error` instead */
    const int32_t *tokens;
    const float *logprobs;
    const ts_choice *alternatives; /* [length, top_logprobs] */
    const void *features;          /* NULL if the request skips them */
    const struct ts_sequence_error *error;
} ts_path;

typedef struct ts_request_output ts_request_output;

/* Copies the input's stop conditions, and fails with TS_INVALID if one is malformed. `max_tokens` has been cut to the
 * context, and `arrival_time` is by ts_clock_seconds. The model must outlive the output. */
ts_status ts_request_output_create(const ts_text_model *model, const ts_generate_request *input, int max_tokens,
                                   double arrival_time, ts_request_output **out);
void ts_request_output_destroy(ts_request_output *output); /* NULL is allowed */

/* As ts_commit_final_tokens. */
size_t ts_request_output_final_tokens(const ts_request_output *output, const int32_t **ids);

/* It needs the prompt's log-probabilities, before its first push. */
bool ts_request_output_wants_scores(const ts_request_output *output);

/* Takes those after `count` positions, from `first` on, in place of any that it has from there. `scores` is
 * [count, 1 + top_logprobs], as in a PrefillChunk. */
ts_status ts_request_output_score(ts_request_output *output, size_t first, const ts_choice *scores, size_t count);

/* Takes the prompt's one token, or a round's accepted path. Tokens after a stop are ignored. */
ts_status ts_request_output_push(ts_request_output *output, const ts_path *path, ts_device_seconds waited);

int ts_request_output_count(const ts_request_output *output); /* the tokens that it has taken */
bool ts_request_output_is_complete(const ts_request_output *output);

/* Returns whether there is anything that no earlier call gave. `out` then points into the output until the next push.
 * The prompt's ids and the scheduler's counts are left for the caller to fill in. */
bool ts_request_output_drain(ts_request_output *output, ts_generate_response *out);

/* The counts and times so far, less the scheduler's. It points into the output until the next push. */
ts_generate_finish ts_request_output_finish(const ts_request_output *output);

/* Records in the metrics that a complete output has been sent. */
void ts_request_output_count_success(const ts_request_output *output);

#endif
