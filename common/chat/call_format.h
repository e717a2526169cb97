/* A family of models' way to write a tool call is an entry in a table, which call_formats.c holds. */
#ifndef TS_COMMON_CHAT_CALL_FORMAT_H
#define TS_COMMON_CHAT_CALL_FORMAT_H

#include "common/chat/offer.h"
#include "common/chat/rule_writer.h"

#include <ctype.h>

typedef enum ts_call_marker {
    TS_SECTION_BEGIN, /* before all the calls of a reply */
    TS_SECTION_END,
    TS_CALL_BEGIN,
    TS_CALL_MIDDLE, /* between the name and the arguments */
    TS_CALL_END,
    TS_CALL_MARKERS,
} ts_call_marker;

typedef enum ts_call_state {
    TS_CALL_UNSURE,   /* It may yet prove to be text. */
    TS_CALL_REJECTED, /* It is text. */
    TS_CALL_OPEN,     /* It names a tool that was offered, and its arguments have begun. There is no way back. */
    TS_CALL_DONE,     /* The text from `at` on is no part of it. */
} ts_call_state;

/* The reading of one call, which starts as zeros but for the offer. */
typedef struct ts_call_reading {
    /* The caller's. The text follows the opening marker, and only grows. */
    const ts_tool_offer *offer;
    const char *text;
    size_t bytes;
    size_t middle, after_middle; /* where the middle marker's spelling stands in it; 0 until that has come */
    bool over, closed;           /* No more text will come; and that is because the closing marker did. */

    /* The format's results. */
    ts_call_state state;
    const char *name;    /* the offer's own */
    int index;           /* the model's own number for the call, or 0 */
    ts_buffer arguments; /* the JSON that the caller has yet to take */

    /* The format's place in the text. */
    size_t at, mark;
    int stage, depth;
    bool in_string, escaped;
    unsigned types;
} ts_call_reading;

typedef struct ts_call_format {
    const char *sign;                     /* what a template that uses this format writes for a call of "f" */
    const char *markers[TS_CALL_MARKERS]; /* the spellings of added tokens; NULL for those that it has no use for */
    const char *call_stop;                /* a stop string that ends the output with its first call, or NULL */
    bool is_bare;                         /* An answer that starts with a brace may be a call, with no marker. */
    bool numbers_calls;                   /* A call's id is "functions.NAME:INDEX", and the model reads it. */

    /* Called whenever the text has grown, until the call is rejected or done, which it is once it is over. The result
     * does not depend on how the text grew. Fails only if memory runs out. */
    ts_status (*read)(ts_call_reading *call);

    /* Appends the grammar of what stands between the opening and the closing marker, in a call of this function. */
    void (*put_call)(ts_rule_writer *writer, ts_buffer *body, const char *name, const json_t *function);
} ts_call_format;

extern const ts_call_format TS_KIMI_CALLS, TS_HERMES_CALLS, TS_XML_CALLS, TS_LLAMA_CALLS;

enum {
    TS_CALL_FORMAT_COUNT = 4
};

extern const ts_call_format *const TS_CALL_FORMATS[TS_CALL_FORMAT_COUNT];

/* The first format whose sign is in what a template wrote, or NULL. */
const ts_call_format *ts_call_format_shown(const char *text, size_t bytes);

/* The format of a model whose template showed `shown`, which may be NULL. The tokenizer must have its markers; if it
 * lacks them, this is the first format whose markers it does have, or NULL. */
const ts_call_format *ts_call_format_choose(const ts_call_format *shown, const ts_tokenizer *tokenizer);

/* The marker's token, or -1. */
int32_t ts_call_format_token(const ts_call_format *format, ts_call_marker marker, const ts_tokenizer *tokenizer);

/* Moves a reading past white space, and returns whether other text follows. */
static inline bool ts_call_skip_space(ts_call_reading *call) {
    while (call->at < call->bytes && isspace((unsigned char)call->text[call->at])) {
        call->at++;
    }
    return call->at < call->bytes;
}

#endif
