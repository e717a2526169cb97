#include "common/jinja/parser.h"

#include <stdio.h>

bool jinja_token_is(const jinja_token *token, const char *word) {
    return (token->kind == JINJA_TOKEN_NAME || token->kind == JINJA_TOKEN_SYMBOL) &&
           jinja_text_is(token->value.text, word);
}

jinja_value jinja_advance(jinja_parser *parser) {
    const jinja_token *passed = parser->token;
    parser->token = passed->next;
    parser->run->line = passed->line;
    return passed->value;
}

bool jinja_accept(jinja_parser *parser, const char *word) {
    bool found = jinja_token_is(parser->token, word);
    if (found) {
        jinja_advance(parser);
    }
    return found;
}

void jinja_unexpected(jinja_parser *parser, const char *wanted) {
    const jinja_token *token = parser->token;
    parser->run->line = token->line;
    if (token->kind == JINJA_TOKEN_NAME || token->kind == JINJA_TOKEN_SYMBOL) {
        jinja_fail(parser->run, TS_INVALID, "expected %s, not '%s'", wanted, token->value.text.bytes);
    }
    jinja_fail(parser->run, TS_INVALID, "expected %s, not %s", wanted,
               token->kind == JINJA_TOKEN_END ? "the template's end" : jinja_kind_name(token->value));
}

void jinja_require(jinja_parser *parser, const char *word) {
    if (!jinja_accept(parser, word)) {
        char quoted[32];
        snprintf(quoted, sizeof quoted, "'%s'", word);
        jinja_unexpected(parser, quoted);
    }
}

jinja_value jinja_require_name(jinja_parser *parser) {
    if (parser->token->kind != JINJA_TOKEN_NAME) {
        jinja_unexpected(parser, "a name");
    }
    return jinja_advance(parser);
}

jinja_node *jinja_new_node(jinja_parser *parser, jinja_node_kind kind, jinja_node *left) {
    jinja_node *node = jinja_allocate(parser->run, 1, sizeof *node);
    *node = (jinja_node){.kind = kind, .line = parser->run->line, .left = left};
    return node;
}

bool jinja_has_item(jinja_parser *parser, bool is_first, const char *closer) {
    if (is_first || jinja_accept(parser, ",")) {
        return !jinja_accept(parser, closer);
    }
    jinja_require(parser, closer);
    return false;
}
