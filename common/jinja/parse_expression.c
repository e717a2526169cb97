/* Parses expressions by recursive descent, from the operators that bind most tightly to those that bind least. */
#include "common/jinja/parser.h"

/* `words` ends with NULL. */
static bool is_one_of(const jinja_token *token, const char *const *words) {
    while (*words != NULL && !jinja_token_is(token, *words)) {
        words++;
    }
    return *words != NULL;
}

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static jinja_node *valued(jinja_parser *parser, jinja_node_kind kind, jinja_node *left, jinja_value value) {
    jinja_node *node = jinja_new_node(parser, kind, left);
    node->value = value;
    return node;
}

jinja_node *jinja_parse_tuple(jinja_parser *parser, jinja_node *(*parse_item)(jinja_parser *parser)) {
    jinja_node *last = parse_item(parser);
    if (!jinja_token_is(parser->token, ",")) {
        return last;
    }
    jinja_node *tuple = jinja_new_node(parser, JINJA_NODE_TUPLE, NULL);
    tuple->items = last;
    while (jinja_accept(parser, ",") && !is_one_of(parser->token, WORDS(")", "}}", "%}", "in"))) {
        last = last->next = parse_item(parser);
    }
    return tuple;
}

static jinja_node *parse_collection(jinja_parser *parser, jinja_node_kind kind, const char *closer) {
    jinja_node *node = jinja_new_node(parser, kind, NULL);
    for (jinja_node **link = &node->items; jinja_has_item(parser, link == &node->items, closer);
         link = &(*link)->next) {
        *link = jinja_parse_expression(parser);
        if (kind == JINJA_NODE_DICT) {
            jinja_require(parser, ":");
            link = &(*link)->next;
            *link = jinja_parse_expression(parser);
        }
    }
    return node;
}

/* Strings that stand side by side are one. */
static jinja_value parse_literal(jinja_parser *parser) {
    jinja_value value = jinja_advance(parser);
    if (value.kind == JINJA_STRING) {
        while (parser->token->kind == JINJA_TOKEN_LITERAL && parser->token->value.kind == JINJA_STRING) {
            jinja_append(parser->run, &value.text, jinja_advance(parser).text);
        }
        value.text.store = NULL;
    }
    return value;
}

static jinja_node *parse_name(jinja_parser *parser) {
    const jinja_token *token = parser->token;
    jinja_value name = jinja_advance(parser);
    if (is_one_of(token, WORDS("true", "True", "false", "False"))) {
        return valued(parser, JINJA_NODE_LITERAL, NULL, jinja_boolean(is_one_of(token, WORDS("true", "True"))));
    }
    if (is_one_of(token, WORDS("none", "None"))) {
        return valued(parser, JINJA_NODE_LITERAL, NULL, jinja_none());
    }
    return valued(parser, JINJA_NODE_NAME, NULL, name);
}

static jinja_node *parse_primary(jinja_parser *parser) {
    if (parser->token->kind == JINJA_TOKEN_NAME) {
        return parse_name(parser);
    }
    if (parser->token->kind == JINJA_TOKEN_LITERAL) {
        return valued(parser, JINJA_NODE_LITERAL, NULL, parse_literal(parser));
    }
    if (jinja_accept(parser, "[")) {
        return parse_collection(parser, JINJA_NODE_LIST, "]");
    }
    if (jinja_accept(parser, "{")) {
        return parse_collection(parser, JINJA_NODE_DICT, "}");
    }
    if (!jinja_accept(parser, "(")) {
        jinja_unexpected(parser, "an expression");
    }
    jinja_node *inner = jinja_token_is(parser->token, ")") ? jinja_new_node(parser, JINJA_NODE_TUPLE, NULL)
                                                           : jinja_parse_tuple(parser, jinja_parse_expression);
    jinja_require(parser, ")");
    return inner;
}

/* Reads the arguments into the node's items, if a parenthesis opens them. */
static jinja_node *with_arguments(jinja_parser *parser, jinja_node *node) {
    if (!jinja_accept(parser, "(")) {
        return node;
    }
    for (jinja_node **link = &node->items; jinja_has_item(parser, link == &node->items, ")"); link = &(*link)->next) {
        if (is_one_of(parser->token, WORDS("*", "**"))) {
            jinja_fail(parser->run, TS_UNSUPPORTED, "unpacking arguments with * is not supported");
        }
        if (jinja_token_is(parser->token->next, "=")) {
            *link = valued(parser, JINJA_NODE_KEYWORD, NULL, jinja_require_name(parser));
            jinja_advance(parser);
            (*link)->right = jinja_parse_expression(parser);
        } else {
            *link = jinja_parse_expression(parser);
        }
    }
    return node;
}

static jinja_node *parse_bound(jinja_parser *parser, bool may_be_given) {
    return may_be_given && !is_one_of(parser->token, WORDS(":", "]"))
               ? jinja_parse_expression(parser)
               : valued(parser, JINJA_NODE_LITERAL, NULL, jinja_none());
}

/* After the bracket. */
static jinja_node *parse_subscript(jinja_parser *parser, jinja_node *subject) {
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_ITEM, subject);
    jinja_node *first = parse_bound(parser, true);
    if (jinja_accept(parser, ":")) {
        node->kind = JINJA_NODE_SLICE;
        node->items = first;
        first->next = parse_bound(parser, true);
        first->next->next = parse_bound(parser, jinja_accept(parser, ":"));
    } else {
        node->right = first;
    }
    jinja_require(parser, "]");
    return node;
}

static jinja_node *parse_postfix(jinja_parser *parser, jinja_node *node) {
    for (;;) {
        if (jinja_accept(parser, ".")) {
            bool is_index = parser->token->value.kind == JINJA_INTEGER;
            node = valued(parser, JINJA_NODE_ATTRIBUTE, node,
                          is_index ? jinja_advance(parser) : jinja_require_name(parser));
        } else if (jinja_accept(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (jinja_token_is(parser->token, "(")) {
            node = with_arguments(parser, jinja_new_node(parser, JINJA_NODE_CALL, node));
        } else {
            return node;
        }
    }
}

jinja_node *jinja_parse_filter(jinja_parser *parser, jinja_node *subject) {
    return with_arguments(parser, valued(parser, JINJA_NODE_FILTER, subject, jinja_require_name(parser)));
}

/* After `is`. A lone argument needs no parentheses. */
static jinja_node *parse_test(jinja_parser *parser, jinja_node *subject) {
    bool negated = jinja_accept(parser, "not");
    jinja_node *test = valued(parser, JINJA_NODE_TEST, subject, jinja_require_name(parser));
    const jinja_token *next = parser->token;
    if (next->kind == JINJA_TOKEN_LITERAL || is_one_of(next, WORDS("[", "{")) ||
        (next->kind == JINJA_TOKEN_NAME && !is_one_of(next, WORDS("else", "or", "and")))) {
        test->items = parse_postfix(parser, parse_primary(parser));
    } else {
        with_arguments(parser, test);
    }
    return negated ? jinja_new_node(parser, JINJA_NODE_NOT, test) : test;
}

static jinja_node *parse_signed(jinja_parser *parser) {
    if (!is_one_of(parser->token, WORDS("-", "+"))) {
        return parse_postfix(parser, parse_primary(parser));
    }
    jinja_enter(parser->run);
    jinja_value sign = jinja_integer(jinja_text_is(jinja_advance(parser).text, "-") ? -1 : 1);
    jinja_node *node = valued(parser, JINJA_NODE_SIGN, parse_signed(parser), sign);
    jinja_leave(parser->run);
    return node;
}

static jinja_node *parse_filtered(jinja_parser *parser) {
    jinja_node *node = parse_signed(parser);
    for (;;) {
        if (jinja_accept(parser, "|")) {
            node = jinja_parse_filter(parser, node);
        } else if (jinja_accept(parser, "is")) {
            node = parse_test(parser, node);
        } else {
            return node;
        }
    }
}

/* In Jinja all of these group to the left, even the power. */
static jinja_node *parse_arithmetic(jinja_parser *parser, size_t level) {
    static const char *const LEVELS[][5] = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
    if (level == sizeof LEVELS / sizeof *LEVELS) {
        return parse_filtered(parser);
    }
    jinja_node *node = parse_arithmetic(parser, level + 1);
    while (is_one_of(parser->token, LEVELS[level])) {
        node = valued(parser, JINJA_NODE_CALCULATE, node, jinja_advance(parser));
        node->right = parse_arithmetic(parser, level + 1);
    }
    return node;
}

/* NULL if none follows. */
static jinja_node *parse_relation(jinja_parser *parser) {
    bool not_in = jinja_token_is(parser->token, "not") && jinja_token_is(parser->token->next, "in");
    if (!not_in && !is_one_of(parser->token, WORDS("==", "!=", "<", "<=", ">", ">=", "in"))) {
        return NULL;
    }
    jinja_node *relation = valued(parser, JINJA_NODE_RELATION, NULL, jinja_advance(parser));
    if (not_in) {
        jinja_advance(parser);
        relation->value.text = jinja_own_text("not in");
    }
    relation->right = parse_arithmetic(parser, 0);
    return relation;
}

static jinja_node *parse_comparison(jinja_parser *parser) {
    jinja_node *node = parse_arithmetic(parser, 0);
    jinja_node *relation = parse_relation(parser);
    if (relation != NULL) {
        node = jinja_new_node(parser, JINJA_NODE_COMPARE, node);
        for (node->items = relation; relation != NULL; relation = relation->next) {
            relation->next = parse_relation(parser);
        }
    }
    return node;
}

static jinja_node *parse_not(jinja_parser *parser) {
    jinja_enter(parser->run);
    jinja_node *node = jinja_accept(parser, "not") ? jinja_new_node(parser, JINJA_NODE_NOT, parse_not(parser))
                                                   : parse_comparison(parser);
    jinja_leave(parser->run);
    return node;
}

static jinja_node *parse_logic(jinja_parser *parser, const char *word, jinja_node_kind kind,
                               jinja_node *(*parse_operand)(jinja_parser *parser)) {
    jinja_node *node = parse_operand(parser);
    while (jinja_accept(parser, word)) {
        node = jinja_new_node(parser, kind, node);
        node->right = parse_operand(parser);
    }
    return node;
}

static jinja_node *parse_and(jinja_parser *parser) {
    return parse_logic(parser, "and", JINJA_NODE_AND, parse_not);
}

jinja_node *jinja_parse_condition(jinja_parser *parser) {
    return parse_logic(parser, "or", JINJA_NODE_OR, parse_and);
}

jinja_node *jinja_parse_expression(jinja_parser *parser) {
    jinja_enter(parser->run);
    jinja_node *node = jinja_parse_condition(parser);
    while (jinja_accept(parser, "if")) {
        node = jinja_new_node(parser, JINJA_NODE_CHOICE, node);
        node->condition = jinja_parse_condition(parser);
        node->right = jinja_accept(parser, "else") ? jinja_parse_expression(parser) : NULL;
    }
    jinja_leave(parser->run);
    return node;
}
