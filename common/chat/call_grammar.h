/* Writes the grammar of a reply with tool calls, from the end of its reasoning. Each format spells one call; the
 * markers and the text around calls are common to all. Any thread may call these. */
#ifndef TS_COMMON_CHAT_CALL_GRAMMAR_H
#define TS_COMMON_CHAT_CALL_GRAMMAR_H

#include "common/chat/call_format.h"

typedef struct ts_call_rules {
    const ts_call_format *format;
    /* From the name of each tool that may be called to its function. Only a `strict` one is held to its schema. */
    const json_t *functions;
    bool required, single;
    const json_t *answer; /* the schema of an answer that has no call; NULL leaves that free */
} ts_call_rules;

/* Appends Lark. Fails with TS_INVALID, naming the tool and the keyword, for a schema that the format cannot hold. */
ts_status ts_call_grammar_write(const ts_tokenizer *tokenizer, const ts_call_rules *rules, ts_buffer *out);

#endif
