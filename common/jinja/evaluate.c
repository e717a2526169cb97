/* Evaluates expressions by walking the syntax tree. A macro's call recurses into execute.c. */
#include "common/jinja/interpreter.h"

#include "common/jinja/access.h"
#include "common/jinja/arithmetic.h"
#include "common/jinja/compare.h"
#include "common/jinja/methods.h"

static jinja_value look_up(jinja_run *run, const jinja_scope *scope, jinja_value name) {
    for (; scope != NULL; scope = scope->outer) {
        const jinja_value *found = jinja_lookup(run, scope->names, name);
        if (found != NULL) {
            return *found;
        }
    }
    const jinja_builtin *global = jinja_find_builtin(run, JINJA_GLOBALS, name.text);
    return global != NULL ? (jinja_value){.kind = JINJA_FUNCTION, .function = {global, NULL}}
                          : (jinja_value){.kind = JINJA_UNDEFINED, .missing_name = name.text.bytes};
}

static jinja_arguments evaluate_items(jinja_run *run, const jinja_scope *scope, const jinja_node *node) {
    jinja_arguments values = {0};
    for (const jinja_node *item = node->items; item != NULL; item = item->next) {
        if (item->kind == JINJA_NODE_KEYWORD) {
            jinja_assign(run, &values.named, item->value, jinja_evaluate(run, scope, item->right));
        } else {
            jinja_push(run, &values.positional, jinja_evaluate(run, scope, item));
        }
    }
    return values;
}

static jinja_value evaluate_dict(jinja_run *run, const jinja_scope *scope, const jinja_node *node) {
    jinja_list items = evaluate_items(run, scope, node).positional;
    jinja_dict dict = {0};
    for (size_t i = 0; i < items.count; i += 2) {
        jinja_assign(run, &dict, items.items[i], items.items[i + 1]);
    }
    return jinja_mapping(dict);
}

static jinja_value evaluate_attribute(jinja_run *run, jinja_value subject, jinja_value name) {
    jinja_value part = jinja_attribute(run, subject, name);
    if (part.kind == JINJA_UNDEFINED && name.kind == JINJA_STRING) {
        part.missing_name = name.text.bytes;
    }
    return part;
}

static jinja_value evaluate_slice(jinja_run *run, const jinja_scope *scope, const jinja_node *node,
                                  jinja_value subject) {
    jinja_value start = jinja_evaluate(run, scope, node->items);
    jinja_value stop = jinja_evaluate(run, scope, node->items->next);
    return jinja_slice(run, subject, start, stop, jinja_evaluate(run, scope, node->items->next->next));
}

static jinja_value call(jinja_run *run, jinja_value callee, jinja_arguments arguments) {
    if (callee.kind == JINJA_MACRO) {
        return jinja_string(jinja_call_macro(run, callee, arguments));
    }
    if (callee.kind == JINJA_UNDEFINED && callee.missing_name != NULL) {
        jinja_fail(run, TS_UNSUPPORTED, "the function or method '%s' is undefined or not supported",
                   callee.missing_name);
    }
    if (callee.kind != JINJA_FUNCTION) {
        jinja_refuse(run, "call", callee);
    }
    jinja_value self = callee.function.self != NULL ? *callee.function.self : JINJA_UNDEFINED_VALUE;
    return jinja_call_builtin(run, callee.function.builtin, self, arguments);
}

/* As in Python, a < b < c means a < b and b < c. */
static bool holds(jinja_run *run, const jinja_scope *scope, jinja_value left, const jinja_node *relation) {
    for (; relation != NULL; relation = relation->next) {
        jinja_value right = jinja_evaluate(run, scope, relation->right);
        if (!jinja_relate(run, relation->value.text.bytes, left, right)) {
            return false;
        }
        left = right;
    }
    return true;
}

/* The nodes that start by evaluating their `left`. */
static jinja_value operate(jinja_run *run, const jinja_scope *scope, const jinja_node *node, jinja_value left) {
    switch (node->kind) {
    case JINJA_NODE_ATTRIBUTE:
        return evaluate_attribute(run, left, node->value);
    case JINJA_NODE_ITEM:
        return jinja_item(run, left, jinja_evaluate(run, scope, node->right));
    case JINJA_NODE_SLICE:
        return evaluate_slice(run, scope, node, left);
    case JINJA_NODE_CALL:
        return call(run, left, evaluate_items(run, scope, node));
    case JINJA_NODE_FILTER:
        return jinja_filter(run, node->value.text, left, evaluate_items(run, scope, node));
    case JINJA_NODE_TEST:
        return jinja_boolean(jinja_test(run, node->value.text, left, evaluate_items(run, scope, node)));
    case JINJA_NODE_NOT:
        return jinja_boolean(!jinja_is_true(left));
    case JINJA_NODE_SIGN:
        jinja_expect_number(run, left);
        return jinja_calculate(run, "*", left, node->value);
    case JINJA_NODE_CALCULATE:
        return jinja_calculate(run, node->value.text.bytes, left, jinja_evaluate(run, scope, node->right));
    case JINJA_NODE_COMPARE:
        return jinja_boolean(holds(run, scope, left, node->items));
    default: /* and, or */
        return jinja_is_true(left) == (node->kind == JINJA_NODE_OR) ? left : jinja_evaluate(run, scope, node->right);
    }
}

static jinja_value evaluate(jinja_run *run, const jinja_scope *scope, const jinja_node *node) {
    switch (node->kind) {
    case JINJA_NODE_LITERAL:
        return node->value;
    case JINJA_NODE_NAME:
        return look_up(run, scope, node->value);
    case JINJA_NODE_LIST:
        return jinja_sequence(JINJA_LIST, evaluate_items(run, scope, node).positional);
    case JINJA_NODE_TUPLE:
        return jinja_sequence(JINJA_TUPLE, evaluate_items(run, scope, node).positional);
    case JINJA_NODE_DICT:
        return evaluate_dict(run, scope, node);
    case JINJA_NODE_CHOICE: {
        const jinja_node *chosen =
            jinja_is_true(jinja_evaluate(run, scope, node->condition)) ? node->left : node->right;
        return chosen != NULL ? jinja_evaluate(run, scope, chosen) : JINJA_UNDEFINED_VALUE;
    }
    case JINJA_NODE_CAPTURE:
        return jinja_string(jinja_capture(run, scope, node->body));
    default:
        return operate(run, scope, node, jinja_evaluate(run, scope, node->left));
    }
}

jinja_value jinja_evaluate(jinja_run *run, const jinja_scope *scope, const jinja_node *expression) {
    int outer_line = run->line;
    run->line = expression->line;
    jinja_enter(run);
    jinja_value value = evaluate(run, scope, expression);
    jinja_leave(run);
    run->line = outer_line;
    return value;
}
