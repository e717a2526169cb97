/* A chat model's output, as it streams, sorted into reasoning, content and tool calls. The markers are tokens: text
 * that only spells one stays text. The result does not depend on how the output is cut into chunks. For one thread at a
 * time.
 *
 *     Kimi    <think>...</think>...<|tool_calls_section_begin|><|tool_call_begin|>functions.NAME:0
 *             <|tool_call_argument_begin|>{...}<|tool_call_end|><|tool_calls_section_end|>
 *     Qwen3   <think>...</think>...<tool_call>{"name": "NAME", "arguments": {...}}</tool_call>
 *
 * A call is given once it has ended and proved sound. One that is malformed or cut off becomes content, markers
 * included. Only the line breaks around reasoning, and the white space around sound calls, are dropped. */
#ifndef TS_COMMON_CHAT_REPLY_H
#define TS_COMMON_CHAT_REPLY_H

#include "common/chat/reply_call.h"
#include "common/text/commit.h"

typedef struct ts_reply ts_reply;

/* What has been found since the last ts_reply_clear. The texts are valid UTF-8 with no terminator. */
typedef struct ts_reply_parts {
    ts_buffer reasoning, content;
    ts_buffer calls; /* ts_tool_call */

    /* Since the start. */
    int call_count, reasoning_tokens;
} ts_reply_parts;

/* Whether the model's tokens include the markers of either form of call. */
bool ts_reply_knows_calls(const ts_tokenizer *tokenizer);

/* `in_reasoning` is the prompt's. Without `find_calls`, a call is content. The tokenizer must outlive the reply. */
ts_status ts_reply_create(const ts_tokenizer *tokenizer, bool in_reasoning, bool find_calls, ts_reply **out);
void ts_reply_destroy(ts_reply *reply); /* NULL is allowed */

/* Takes a commit's next chunks, or several joined. After the `last`, nothing is held back. Fails only if memory runs
 * out, after which the reply can only be destroyed. */
ts_status ts_reply_push(ts_reply *reply, const ts_commit_chunk *chunk, bool last);

const ts_reply_parts *ts_reply_found(const ts_reply *reply);
void ts_reply_clear(ts_reply *reply);

#endif
