/* The one path from a chat, as any API has spelled it, to the request's prompt, its offer of tools and its grammar. */
#ifndef TS_DRAFTER_SVC_API_FIELDS_CONVERSATION_H
#define TS_DRAFTER_SVC_API_FIELDS_CONVERSATION_H

#include "drafter_svc/api/fields/constraint.h"

typedef enum ts_tool_choice {
    TS_TOOLS_AUTO,
    TS_TOOLS_NONE,
    TS_TOOLS_REQUIRED,
} ts_tool_choice;

typedef enum ts_thinking {
    TS_THINKING_UNSAID, /* The template's own default holds. */
    TS_THINKING_OFF,
    TS_THINKING_ON,
} ts_thinking;

/* Its values belong to the request's body or to the reader. */
typedef struct ts_conversation {
    const char *messages_key;
    const json_t *messages, *tools; /* in a chat completion's shape */
    bool continues;                 /* as in ts_chat_request */

    ts_tool_choice choice;
    const json_t *allowed; /* the only tools that may be called, as a list of objects with their names; or NULL */
    bool single_call;

    ts_thinking thinking;
    const json_t *effort; /* a string, or NULL */
    ts_answer_format format;
} ts_conversation;

/* Reads tool_choice and parallel_tool_calls, as either of OpenAI's APIs spells them. */
void ts_read_tool_choice(ts_request_reader *reader, ts_conversation *chat);

/* Reads the field `thinking`, as Moonshot and Anthropic spell it. */
void ts_read_thinking(ts_request_reader *reader, ts_conversation *chat);

/* Takes a level of reasoning effort, which may be absent. */
void ts_take_effort(ts_request_reader *reader, const json_t *effort, ts_conversation *chat);

/* Comes last. It reads the fields for the template, refuses the unread ones, and then does the slow work. */
void ts_add_conversation(ts_request_reader *reader, const ts_conversation *chat);

#endif
