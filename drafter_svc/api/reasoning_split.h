/* Parts a gRPC chat's reasoning from its answer, message by message. For one thread at a time. */
#ifndef TS_DRAFTER_SVC_API_REASONING_SPLIT_H
#define TS_DRAFTER_SVC_API_REASONING_SPLIT_H

#include "common/chat/reply.h"
#include "common/rpc/messages/generate_messages.h"

/* A zeroed one changes no response. */
typedef struct ts_reasoning_split {
    ts_reply *reply;
    ts_buffer reasoning, answer; /* the latest response's */
} ts_reasoning_split;

/* `in_reasoning` is the prompt's. The tokenizer must outlive the split. */
ts_status ts_reasoning_split_begin(ts_reasoning_split *split, const ts_tokenizer *tokenizer, bool in_reasoning);
void ts_reasoning_split_free(ts_reasoning_split *split);

/* Points the response's `reasoning` and `text` into the split, until the next call. Fails only if memory runs out. */
ts_status ts_reasoning_split_apply(ts_reasoning_split *split, ts_generate_response *response);

#endif
