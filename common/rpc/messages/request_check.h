/* Checks on the values that both APIs take. Each fails with TS_INVALID. */
#ifndef TS_COMMON_RPC_MESSAGES_REQUEST_CHECK_H
#define TS_COMMON_RPC_MESSAGES_REQUEST_CHECK_H

#include "common/batch/sampling.h"
#include "kernels/base/status.h"

#include <stddef.h>
#include <stdint.h>

/* `what` names the list in the message. */
ts_status ts_tokens_check(const char *what, const int32_t *tokens, size_t count, int vocabulary);

/* A prompt has from 1 to `max_tokens` tokens, all in the vocabulary. */
ts_status ts_prompt_check(const int32_t *tokens, size_t count, int vocabulary, int max_tokens);

ts_status ts_sampling_check(const ts_sampling *sampling, int vocabulary);

#endif
