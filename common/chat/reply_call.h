/* One tool call, read from the text between its markers. */
#ifndef TS_COMMON_CHAT_REPLY_CALL_H
#define TS_COMMON_CHAT_REPLY_CALL_H

#include "common/base/buffer.h"

/* Its strings are its own. */
typedef struct ts_tool_call {
    char *id; /* NULL if the model gave none */
    char *name;
    char *arguments; /* a JSON object, as the model spelled it */
} ts_tool_call;

/* Both fail with TS_INVALID if the call is malformed. Free `out` whatever the outcome. */

/* Kimi's form. The id, "functions.NAME:INDEX", is the only place where the name appears. */
ts_status ts_tool_call_read_pair(const char *id, size_t id_bytes, const char *arguments, size_t argument_bytes,
                                 ts_tool_call *out);

/* Qwen3's form: an object with a name and arguments. */
ts_status ts_tool_call_read_object(const char *text, size_t bytes, ts_tool_call *out);

void ts_tool_call_free(ts_tool_call *call);

#endif
