/* Shows a generation's messages to the user: streamed with a closing summary, or gathered into one JSON object. */
#ifndef TS_CLI_REPORT_H
#define TS_CLI_REPORT_H

#include "common/base/buffer.h"
#include "common/rpc/messages/generate_messages.h"

typedef enum ts_report_style {
    TS_REPORT_JSON,
    TS_REPORT_TEXT,
    TS_REPORT_IDS,
    /* For a server that may have no tokenizer: text as it comes, or the ids at the end if none came. */
    TS_REPORT_TEXT_OR_IDS,
} ts_report_style;

/* Zero it, and set the style. */
typedef struct ts_report {
    ts_report_style style;
    ts_buffer prompt_ids, token_ids, logprobs, text; /* all so far */
    ts_buffer top_token_ids, top_logprobs;           /* [tokens so far, top_count] */
    size_t top_count;
    bool line_open; /* standard output stands in the middle of a line */
} ts_report;

/* A ts_generate_listener's on_response, whose context is the report. */
ts_status ts_report_response(void *context, const ts_generate_response *response);

/* Logs a generation's tokens, their rate and the mean accepted length, with `remarks` at the end of the line. */
void ts_report_summary(const ts_generate_finish *finish, const char *remarks);

/* Frees the report, and moves a terminal to a fresh line for whatever is logged next. */
void ts_report_close(ts_report *report);

#endif
