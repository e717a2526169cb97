/* A parsed template: a tree of nodes. Each kind's comment shows its source, in terms of the fields that it uses. */
#ifndef TS_COMMON_JINJA_SYNTAX_H
#define TS_COMMON_JINJA_SYNTAX_H

#include "common/jinja/value.h"

typedef enum jinja_node_kind {
    JINJA_NODE_LITERAL,   /* value */
    JINJA_NODE_NAME,      /* value */
    JINJA_NODE_LIST,      /* [items] */
    JINJA_NODE_TUPLE,     /* (items) */
    JINJA_NODE_DICT,      /* {items}, where keys and values alternate */
    JINJA_NODE_ATTRIBUTE, /* left.value */
    JINJA_NODE_ITEM,      /* left[right] */
    JINJA_NODE_SLICE,     /* left[items], of which there are three */
    JINJA_NODE_CALL,      /* left(items) */
    JINJA_NODE_KEYWORD,   /* value=right, among arguments or parameters; a parameter's `right` may be NULL */
    JINJA_NODE_FILTER,    /* left | value(items) */
    JINJA_NODE_TEST,      /* left is value(items) */
    JINJA_NODE_NOT,       /* not left */
    JINJA_NODE_SIGN,      /* +left or -left, as value is 1 or -1 */
    JINJA_NODE_CALCULATE, /* left value right */
    JINJA_NODE_COMPARE,   /* left items, where each item is a relation */
    JINJA_NODE_RELATION,  /* value right */
    JINJA_NODE_AND,       /* left and right */
    JINJA_NODE_OR,        /* left or right */
    JINJA_NODE_CHOICE,    /* left if condition else right; `right` may be NULL */
    JINJA_NODE_CAPTURE,   /* the output of body, as a string */

    JINJA_NODE_OUTPUT, /* {{ right }}, or text outside tags */
    JINJA_NODE_IF,     /* {% if condition %} body {% else %} otherwise */
    JINJA_NODE_FOR,    /* {% for left in right if condition %} body {% else %} otherwise; `condition` may be NULL */
    JINJA_NODE_SET,    /* {% set left = right %} */
    JINJA_NODE_MACRO,  /* {% macro value(items) %} body */
    JINJA_NODE_BREAK,
    JINJA_NODE_CONTINUE,
} jinja_node_kind;

struct jinja_node {
    jinja_node_kind kind;
    int line;
    jinja_value value; /* a name or symbol is a terminated string */
    jinja_node *left, *right, *condition;
    jinja_node *items, *body, *otherwise; /* chains; NULL if empty */
    jinja_node *next;                     /* in a chain */
};

/* Gives the chain of the template's statements, which lives in the run's memory. */
const jinja_node *jinja_parse(jinja_run *run, const char *source, size_t bytes);

#endif
