/* What a request says its output must be, before that is compiled. These structs own nothing. */
#ifndef TS_COMMON_GRAMMAR_SOURCE_H
#define TS_COMMON_GRAMMAR_SOURCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    TS_MAX_GRAMMAR_BYTES = 1 << 20 /* of a source's text */
};

typedef enum ts_grammar_kind {
    TS_GRAMMAR_NONE,
    TS_GRAMMAR_JSON_OBJECT, /* any JSON object; there is no text */
    TS_GRAMMAR_JSON_SCHEMA, /* the text is a schema, as JSON */
    TS_GRAMMAR_REGEX,       /* the text is a pattern that the whole answer matches, in the syntax of Rust's regex */
    TS_GRAMMAR_CHOICES,     /* the text is a JSON list of strings, and the answer is one of them */
    TS_GRAMMAR_LARK,        /* the text is a grammar in llguidance's dialect of Lark; lark.h helps to write one */
    TS_GRAMMAR_UNKNOWN,     /* what a peer sent, if it is none of these */
} ts_grammar_kind;

/* Leaves a model's reasoning free, so that the grammar holds only the answer after it. One token of line breaks may
 * come between the two, which the grammar does not see. An output cannot end inside its reasoning, unless the grammar
 * allows an empty answer. */
typedef struct ts_reasoning_gate {
    bool is_used;        /* If not, the rest is ignored, and the grammar holds from the first token. */
    bool starts_open;    /* The prompt ends inside the reasoning. */
    int32_t open_token;  /* such as <think>: it may be the first token, and then opens the reasoning; or -1 */
    int32_t close_token; /* such as </think> */
    /* A tool call's opening marker, or -1. If the grammar can start with it, it ends the reasoning too, and is the
     * answer's first token. */
    int32_t call_token;
} ts_reasoning_gate;

/* All zeros is no constraint. */
typedef struct ts_grammar_source {
    ts_grammar_kind kind;
    const char *text; /* UTF-8, not terminated */
    size_t bytes;
    ts_reasoning_gate gate;
} ts_grammar_source;

#endif
