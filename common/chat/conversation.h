/* Validates and normalises a chat request's messages and tools into the variables that templates expect. */
#ifndef TS_COMMON_CHAT_CONVERSATION_H
#define TS_COMMON_CHAT_CONVERSATION_H

#include "common/chat/chat.h"

/* What one template does with system messages and tools. */
typedef struct ts_chat_habits {
    bool wants_one_system; /* It refuses a system message anywhere but first. */
    bool ignores_tools;
    bool ignores_tool_calls;
    bool takes_argument_strings; /* a call's arguments as a string of JSON */
    bool takes_argument_objects;
    bool spells_arguments;   /* It writes an object in a way of its own, so a string is only its fallback. */
    bool wants_null_content; /* It writes a message's calls only if the content is none. */
    const struct ts_call_format *call_format; /* the one that it writes, or NULL */
    bool sorts_tools;                         /* Kimi's tokenizer sorts their keys before the template sees them, */
    bool wants_declarations;                  /* and from K2.5 on writes them out as tools_ts_str */
} ts_chat_habits;

/* The roles that a message may have in the result; NULL ends them. */
extern const char *const TS_CHAT_ROLES[];

/* Stands at the end of a last message that is to be continued, so that the rendering can be cut there. */
#define TS_CHAT_CONTINUATION                                                                                           \
    "\xef\xb7\x90"                                                                                                     \
    "CONTINUE"                                                                                                         \
    "\xef\xb7\x90"

/* Fills the empty object `variables`. The request is not changed, but the two share parts. */
ts_status ts_chat_variables(const ts_chat_request *request, const ts_chat_habits *habits, json_t *variables);

#endif
