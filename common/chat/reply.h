/* A chat model's output, as it streams, sorted into parts: reasoning, content and tool calls. Every API writes its
 * answer from these. The markers are tokens: text that only spells one stays text. The result does not depend on how
 * the output is cut into chunks. For one thread at a time.
 *
 * A call begins once it has named a tool that was offered and its arguments have begun, even inside reasoning. They
 * then stream as the model writes them, so they may prove malformed or cut off. Anything that fails earlier is text,
 * markers included. Only the line breaks around reasoning, and the white space around calls, are dropped. */
#ifndef TS_COMMON_CHAT_REPLY_H
#define TS_COMMON_CHAT_REPLY_H

#include "common/chat/offer.h"
#include "common/text/commit.h"

typedef struct ts_reply ts_reply;

typedef enum ts_part_kind {
    TS_PART_REASONING,
    TS_PART_CONTENT,
    TS_PART_CALL,
} ts_part_kind;

typedef struct ts_reply_part {
    ts_part_kind kind;
    ts_buffer text; /* all of it so far, as UTF-8 with no terminator; a call's is its arguments */

    /* A call's. */
    const char *name;
    char *id;
    int call_index; /* among the reply's calls */
} ts_reply_part;

/* What is new in one part. It is valid until the next push. */
typedef struct ts_reply_event {
    const ts_reply_part *part;
    size_t index; /* the part's */
    bool begins, ends;
    const char *text;
    size_t bytes;
} ts_reply_event;

typedef struct ts_reply_summary {
    const ts_reply_part *parts;
    size_t part_count;
    int call_count, reasoning_tokens;
} ts_reply_summary;

/* `in_reasoning` is the prompt's. The ids of calls that the format does not number are made from `id`. The tokenizer
 * and the offer must outlive the reply. */
ts_status ts_reply_create(const ts_tokenizer *tokenizer, bool in_reasoning, const ts_tool_offer *offer, uint64_t id,
                          ts_reply **out);
void ts_reply_destroy(ts_reply *reply); /* NULL is allowed */

/* Takes a commit's next chunks, or several joined. After the `last`, nothing is held back. Fails only if memory runs
 * out, after which the reply can only be destroyed. */
ts_status ts_reply_push(ts_reply *reply, const ts_commit_chunk *chunk, bool last);

/* Returns whether there is anything that no earlier call gave. A part ends before the next one begins. */
bool ts_reply_next(ts_reply *reply, ts_reply_event *out);

/* All that has been found. It is valid until the next push. */
ts_reply_summary ts_reply_summarise(const ts_reply *reply);

#endif
