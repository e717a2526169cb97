/* Log-probabilities in OpenAI's two shapes. Every generated token has an entry, whatever became of its text. */
#ifndef TS_DRAFTER_SVC_API_OPENAI_LOGPROBS_H
#define TS_DRAFTER_SVC_API_OPENAI_LOGPROBS_H

#include "common/text/tokenizer.h"
#include "drafter_svc/api/http/json_writer.h"
#include "drafter_svc/api/http/output.h"

void ts_logprobs_put_for_chat(ts_json_writer *out, const ts_tokenizer *tokenizer, const ts_output_delta *delta);

/* The tokenizer may be NULL. `offsets` has the characters of the completion that come before each token. */
void ts_logprobs_put_for_completion(ts_json_writer *out, const ts_tokenizer *tokenizer, const ts_output_delta *delta,
                                    const size_t *offsets);

#endif
