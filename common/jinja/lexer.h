/* The lexer, which cuts a template's source into tokens. It drops comments and applies white-space control, with
 * trim_blocks and lstrip_blocks on. */
#ifndef TS_COMMON_JINJA_LEXER_H
#define TS_COMMON_JINJA_LEXER_H

#include "common/jinja/value.h"

typedef enum jinja_token_kind {
    JINJA_TOKEN_TEXT,    /* outside tags */
    JINJA_TOKEN_SYMBOL,  /* an operator, a bracket, or one end of a tag, without its sign for white space */
    JINJA_TOKEN_NAME,    /* also a keyword */
    JINJA_TOKEN_LITERAL, /* a string or a number */
    JINJA_TOKEN_END,
} jinja_token_kind;

typedef struct jinja_token {
    jinja_token_kind kind;
    int line;
    jinja_value value;              /* a string is terminated, and is its own copy */
    const struct jinja_token *next; /* the last token is its own successor */
} jinja_token;

const jinja_token *jinja_lex(jinja_run *run, const char *source, size_t bytes);

#endif
