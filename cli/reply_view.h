/* Shows a chat's reply as it streams: the answer on standard output, and the reasoning on standard error. */
#ifndef TS_CLI_REPLY_VIEW_H
#define TS_CLI_REPLY_VIEW_H

#include "common/base/buffer.h"
#include "common/rpc/messages/generate_messages.h"

/* Zero it, and set the first two. */
typedef struct ts_reply_view {
    bool shows_rounds, shows_reasoning;
    ts_buffer answer; /* all so far; the caller frees it */
    size_t runs;      /* that have been coloured */
    bool is_reasoning, is_line_open;
} ts_reply_view;

/* A ts_generate_listener's on_response, whose context is the view. */
ts_status ts_reply_view_show(void *context, const ts_generate_response *response);

/* Ends any line that a reply which failed or was stopped has left open. */
ts_status ts_reply_view_close(ts_reply_view *view);

#endif
