/* Parses statements by recursive descent. Each one's parser starts after its keyword, and stops before the %} of its
 * last tag. */
#include "common/jinja/parser.h"

#include <string.h>

static jinja_node *parse_statement(jinja_parser *parser);

/* Whether the next tag continues or ends an open statement. */
static bool at_boundary(const jinja_parser *parser) {
    const jinja_token *word = parser->token->next;
    return jinja_token_is(parser->token, "{%") && word->kind == JINJA_TOKEN_NAME &&
           (jinja_token_is(word, "else") || jinja_token_is(word, "elif") ||
            strncmp(word->value.text.bytes, "end", 3) == 0);
}

static jinja_node *output_of(jinja_parser *parser, jinja_node *expression) {
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_OUTPUT, NULL);
    node->right = expression;
    return node;
}

/* Stops at the template's end, or before the keyword of a tag that it does not own. */
static jinja_node *parse_statements(jinja_parser *parser) {
    jinja_node *first = NULL;
    for (jinja_node **link = &first; parser->token->kind != JINJA_TOKEN_END; link = &(*link)->next) {
        if (at_boundary(parser)) {
            jinja_advance(parser);
            break;
        }
        if (jinja_accept(parser, "{%")) {
            *link = parse_statement(parser);
            jinja_require(parser, "%}");
        } else if (jinja_accept(parser, "{{")) {
            *link = output_of(parser, jinja_parse_tuple(parser, jinja_parse_expression));
            jinja_require(parser, "}}");
        } else {
            jinja_value text = jinja_advance(parser);
            *link = output_of(parser, jinja_new_node(parser, JINJA_NODE_LITERAL, NULL));
            (*link)->right->value = text;
        }
    }
    return first;
}

static jinja_node *parse_body(jinja_parser *parser, bool in_loop) {
    jinja_enter(parser->run);
    jinja_require(parser, "%}");
    bool outer = parser->in_loop;
    parser->in_loop = in_loop;
    jinja_node *body = parse_statements(parser);
    parser->in_loop = outer;
    jinja_leave(parser->run);
    return body;
}

static void parse_else_and_end(jinja_parser *parser, jinja_node *node, const char *end) {
    if (jinja_accept(parser, "else")) {
        node->otherwise = parse_body(parser, parser->in_loop);
    }
    jinja_require(parser, end);
}

static jinja_node *parse_branch(jinja_parser *parser) {
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_IF, NULL);
    node->condition = jinja_parse_tuple(parser, jinja_parse_condition);
    node->body = parse_body(parser, parser->in_loop);
    return node;
}

static jinja_node *parse_if(jinja_parser *parser) {
    jinja_node *first = parse_branch(parser);
    jinja_node *last = first;
    while (jinja_accept(parser, "elif")) {
        last = last->otherwise = parse_branch(parser);
    }
    parse_else_and_end(parser, last, "endif");
    return first;
}

/* A name, a namespace's field, or targets in parentheses. */
static jinja_node *parse_target(jinja_parser *parser) {
    if (jinja_accept(parser, "(")) {
        jinja_enter(parser->run);
        jinja_node *targets = jinja_parse_tuple(parser, parse_target);
        jinja_require(parser, ")");
        jinja_leave(parser->run);
        return targets;
    }
    jinja_node *target = jinja_new_node(parser, JINJA_NODE_NAME, NULL);
    target->value = jinja_require_name(parser);
    if (jinja_accept(parser, ".")) {
        target = jinja_new_node(parser, JINJA_NODE_ATTRIBUTE, target);
        target->value = jinja_require_name(parser);
    }
    return target;
}

static jinja_node *parse_for(jinja_parser *parser) {
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_FOR, jinja_parse_tuple(parser, parse_target));
    jinja_require(parser, "in");
    node->right = jinja_parse_tuple(parser, jinja_parse_condition);
    node->condition = jinja_accept(parser, "if") ? jinja_parse_expression(parser) : NULL;
    if (jinja_accept(parser, "recursive")) {
        jinja_fail(parser->run, TS_UNSUPPORTED, "recursive loops are not supported");
    }
    node->body = parse_body(parser, true);
    parse_else_and_end(parser, node, "endfor");
    return node;
}

/* An expression for the output of a body, passed through the filters that come before it. */
static jinja_node *parse_capture(jinja_parser *parser, bool starts_with_filter, const char *end) {
    jinja_node *capture = jinja_new_node(parser, JINJA_NODE_CAPTURE, NULL);
    jinja_node *filtered = starts_with_filter ? jinja_parse_filter(parser, capture) : capture;
    while (jinja_accept(parser, "|")) {
        filtered = jinja_parse_filter(parser, filtered);
    }
    capture->body = parse_body(parser, false);
    jinja_require(parser, end);
    return filtered;
}

static jinja_node *parse_set(jinja_parser *parser) {
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_SET, jinja_parse_tuple(parser, parse_target));
    node->right = jinja_accept(parser, "=") ? jinja_parse_tuple(parser, jinja_parse_expression)
                                            : parse_capture(parser, false, "endset");
    return node;
}

static jinja_node *parse_macro(jinja_parser *parser) {
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_MACRO, NULL);
    node->value = jinja_require_name(parser);
    jinja_require(parser, "(");
    for (jinja_node **link = &node->items; jinja_has_item(parser, link == &node->items, ")"); link = &(*link)->next) {
        *link = jinja_new_node(parser, JINJA_NODE_KEYWORD, NULL);
        (*link)->value = jinja_require_name(parser);
        (*link)->right = jinja_accept(parser, "=") ? jinja_parse_expression(parser) : NULL;
    }
    node->body = parse_body(parser, false);
    jinja_require(parser, "endmacro");
    return node;
}

static jinja_node *parse_statement(jinja_parser *parser) {
    jinja_text keyword = jinja_require_name(parser).text;
    if (jinja_text_is(keyword, "if")) {
        return parse_if(parser);
    }
    if (jinja_text_is(keyword, "for")) {
        return parse_for(parser);
    }
    if (jinja_text_is(keyword, "set")) {
        return parse_set(parser);
    }
    if (jinja_text_is(keyword, "macro")) {
        return parse_macro(parser);
    }
    if (jinja_text_is(keyword, "filter")) {
        return output_of(parser, parse_capture(parser, true, "endfilter"));
    }
    if (jinja_text_is(keyword, "generation")) { /* transformers' mark on the assistant's turns, for training */
        return output_of(parser, parse_capture(parser, false, "endgeneration"));
    }
    bool is_break = jinja_text_is(keyword, "break");
    if (!is_break && !jinja_text_is(keyword, "continue")) {
        jinja_fail(parser->run, TS_UNSUPPORTED, "the statement '%s' is not supported", keyword.bytes);
    }
    if (!parser->in_loop) {
        jinja_fail(parser->run, TS_INVALID, "'%s' is outside a loop", keyword.bytes);
    }
    return jinja_new_node(parser, is_break ? JINJA_NODE_BREAK : JINJA_NODE_CONTINUE, NULL);
}

const jinja_node *jinja_parse(jinja_run *run, const char *source, size_t bytes) {
    jinja_parser parser = {.run = run, .token = jinja_lex(run, source, bytes)};
    const jinja_node *statements = parse_statements(&parser);
    if (parser.token->kind != JINJA_TOKEN_END) {
        jinja_fail(run, TS_INVALID, "'%s' belongs to no open statement", parser.token->value.text.bytes);
    }
    return statements;
}
