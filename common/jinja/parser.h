/* What the parsers of statements and of expressions share. */
#ifndef TS_COMMON_JINJA_PARSER_H
#define TS_COMMON_JINJA_PARSER_H

#include "common/jinja/lexer.h"
#include "common/jinja/syntax.h"

typedef struct jinja_parser {
    jinja_run *run;
    const jinja_token *token; /* the next one */
    bool in_loop;             /* so that break and continue are allowed */
} jinja_parser;

/* parser.c. A word is a name or a symbol. */
bool jinja_token_is(const jinja_token *token, const char *word);
jinja_value jinja_advance(jinja_parser *parser); /* gives the value of the token that it passes */
bool jinja_accept(jinja_parser *parser, const char *word);
void jinja_require(jinja_parser *parser, const char *word);
jinja_value jinja_require_name(jinja_parser *parser);
_Noreturn void jinja_unexpected(jinja_parser *parser, const char *wanted);
jinja_node *jinja_new_node(jinja_parser *parser, jinja_node_kind kind, jinja_node *left);

/* Before each of a list of items with commas between: false once `closer` has been passed. */
bool jinja_has_item(jinja_parser *parser, bool is_first, const char *closer);

/* parse_expression.c */
jinja_node *jinja_parse_expression(jinja_parser *parser);
jinja_node *jinja_parse_condition(jinja_parser *parser);                   /* stops before an `if` */
jinja_node *jinja_parse_filter(jinja_parser *parser, jinja_node *subject); /* after the bar */

/* One item, or a tuple if commas follow. */
jinja_node *jinja_parse_tuple(jinja_parser *parser, jinja_node *(*parse_item)(jinja_parser *parser));

#endif
