/* Log-probabilities in OpenAI's two shapes. Every generated token has an entry, whatever became of its text. */
#ifndef TS_DRAFTER_SVC_API_OPENAI_LOGPROBS_H
#define TS_DRAFTER_SVC_API_OPENAI_LOGPROBS_H

#include "common/text/tokenizer.h"
#include "drafter_svc/api/http/output.h"
#include "drafter_svc/api/http/request.h"

/* Both write the member "logprobs". */

void ts_logprobs_put_for_chat(ts_json_writer *out, const ts_tokenizer *tokenizer, const ts_output_delta *delta);

/* The tokenizer may be NULL. The tokens of `echoed`, if it has any, come first, and the delta has their scores.
 * `offsets` has the characters of the text that come before each token. */
void ts_logprobs_put_for_completion(ts_json_writer *out, const ts_tokenizer *tokenizer, const ts_http_prompt *echoed,
                                    const ts_output_delta *delta, const size_t *offsets);

/* Different tokens get different names, since a completion's alternatives are keyed by them. */
void ts_openai_put_token(ts_json_writer *out, const ts_tokenizer *tokenizer, int32_t token);

#endif
