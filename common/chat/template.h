/* One parsed chat template, and what it supports, which is found by rendering trial conversations. */
#ifndef TS_COMMON_CHAT_TEMPLATE_H
#define TS_COMMON_CHAT_TEMPLATE_H

#include "common/chat/conversation.h"
#include "common/jinja/jinja.h"

enum {
    TS_CHAT_FAULT_BYTES = 1024
};

/* A zeroed one may be closed. */
typedef struct ts_chat_template {
    ts_jinja *parsed; /* NULL if it cannot be used */
    char fault[TS_CHAT_FAULT_BYTES];
    json_t *defaults; /* the variables that every rendering has */
    ts_chat_habits habits;
} ts_chat_template;

/* `source` and `tokens` are as in ts_chat_files. After a failure, every rendering reports it. */
void ts_chat_template_open(const json_t *source, const json_t *tokens, ts_chat_template *out);
void ts_chat_template_refuse(ts_chat_template *template); /* with this thread's latest error */
void ts_chat_template_close(ts_chat_template *template);

/* *next_call_index is as in ts_tool_offer. */
ts_status ts_chat_template_render(const ts_chat_template *template, const ts_chat_request *request,
                                  ts_jinja_output *out, int *next_call_index);

#endif
