/* Statements, and the scopes of their names. A macro, a captured block and each turn of a loop have their own scope. */
#include "common/jinja/interpreter.h"

#include "common/jinja/print.h"

/* Gives the break or continue that cut the statements short, or NULL. */
static const jinja_node *execute(jinja_run *run, jinja_scope *scope, const jinja_node *statements, jinja_text *out);

/* Not on the stack, since a macro may outlive the statement that defined it. */
static jinja_scope *new_scope(jinja_run *run, const jinja_scope *outer) {
    jinja_scope *scope = jinja_allocate(run, 1, sizeof *scope);
    *scope = (jinja_scope){.outer = outer};
    return scope;
}

static void bind(jinja_run *run, jinja_scope *scope, const jinja_node *target, jinja_value value) {
    if (target->kind == JINJA_NODE_NAME) {
        jinja_assign(run, &scope->names, target->value, value);
        return;
    }
    if (target->kind == JINJA_NODE_ATTRIBUTE) {
        jinja_value owner = jinja_evaluate(run, scope, target->left);
        if (owner.kind != JINJA_NAMESPACE) {
            jinja_refuse(run, "set a field of", owner);
        }
        jinja_assign(run, owner.fields, target->value, value);
        return;
    }
    jinja_enter(run);
    jinja_list items = jinja_items(run, value);
    const jinja_node *part = target->items;
    size_t bound = 0;
    for (; part != NULL && bound < items.count; part = part->next) {
        bind(run, scope, part, items.items[bound++]);
    }
    if (part != NULL || bound < items.count) {
        jinja_fail(run, TS_INVALID, "too %s values to unpack", part != NULL ? "few" : "many");
    }
    jinja_leave(run);
}

static void start_turn(jinja_run *run, jinja_scope *scope, const jinja_node *loop, jinja_value item) {
    jinja_spend(run, 1);
    scope->names.pairs.count = 0;
    bind(run, scope, loop->left, item);
}

static jinja_list loop_items(jinja_run *run, jinja_scope *inner, const jinja_node *loop) {
    jinja_list all = jinja_items(run, jinja_evaluate(run, inner->outer, loop->right));
    if (loop->condition == NULL) {
        return all;
    }
    jinja_list kept = {0};
    for (size_t i = 0; i < all.count; i++) {
        start_turn(run, inner, loop, all.items[i]);
        if (jinja_is_true(jinja_evaluate(run, inner, loop->condition))) {
            jinja_push(run, &kept, all.items[i]);
        }
    }
    return kept;
}

static const jinja_node *execute_for(jinja_run *run, const jinja_scope *scope, const jinja_node *loop,
                                     jinja_text *out) {
    jinja_scope *inner = new_scope(run, scope);
    jinja_list items = loop_items(run, inner, loop);
    bool finished_a_turn = false; /* Jinja runs the else block unless some turn reached the end of the body */
    for (size_t i = 0; i < items.count; i++) {
        start_turn(run, inner, loop, items.items[i]);
        jinja_assign(run, &inner->names, jinja_string(jinja_own_text("loop")),
                     (jinja_value){.kind = JINJA_LOOP, .loop = {items, i}});
        const jinja_node *jump = execute(run, inner, loop->body, out);
        if (jump != NULL && jump->kind == JINJA_NODE_BREAK) {
            break;
        }
        finished_a_turn |= jump == NULL;
    }
    inner->names.pairs.count = 0;
    return finished_a_turn ? NULL : execute(run, inner, loop->otherwise, out);
}

static const jinja_node *execute_one(jinja_run *run, jinja_scope *scope, const jinja_node *node, jinja_text *out) {
    switch (node->kind) {
    case JINJA_NODE_OUTPUT:
        jinja_append(run, out, jinja_to_text(run, jinja_evaluate(run, scope, node->right)));
        return NULL;
    case JINJA_NODE_IF:
        return execute(run, scope,
                       jinja_is_true(jinja_evaluate(run, scope, node->condition)) ? node->body : node->otherwise, out);
    case JINJA_NODE_FOR:
        return execute_for(run, scope, node, out);
    case JINJA_NODE_SET:
        bind(run, scope, node->left, jinja_evaluate(run, scope, node->right));
        return NULL;
    case JINJA_NODE_MACRO:
        jinja_assign(run, &scope->names, node->value, (jinja_value){.kind = JINJA_MACRO, .macro = {node, scope}});
        return NULL;
    default: /* break, continue */
        return node;
    }
}

static const jinja_node *execute(jinja_run *run, jinja_scope *scope, const jinja_node *statements, jinja_text *out) {
    jinja_enter(run);
    const jinja_node *jump = NULL;
    for (const jinja_node *node = statements; node != NULL && jump == NULL; node = node->next) {
        run->line = node->line;
        jump = execute_one(run, scope, node, out);
    }
    jinja_leave(run);
    return jump;
}

static jinja_text output_of(jinja_run *run, jinja_scope *scope, const jinja_node *statements) {
    jinja_text out = jinja_own_text("");
    execute(run, scope, statements, &out);
    return out;
}

jinja_text jinja_capture(jinja_run *run, const jinja_scope *outer, const jinja_node *statements) {
    return output_of(run, new_scope(run, outer), statements);
}

jinja_text jinja_call_macro(jinja_run *run, jinja_value macro, jinja_arguments arguments) {
    const jinja_node *definition = macro.macro.definition;
    jinja_scope *scope = new_scope(run, macro.macro.scope);
    size_t by_position = 0;
    size_t by_name = 0;
    for (const jinja_node *parameter = definition->items; parameter != NULL; parameter = parameter->next) {
        const jinja_value *named = jinja_lookup(run, arguments.named, parameter->value);
        jinja_value value = {.kind = JINJA_UNDEFINED, .missing_name = parameter->value.text.bytes};
        if (by_position < arguments.positional.count) {
            value = arguments.positional.items[by_position++];
        } else if (named != NULL) {
            value = *named;
            by_name++;
        } else if (parameter->right != NULL) {
            value = jinja_evaluate(run, scope, parameter->right);
        }
        jinja_assign(run, &scope->names, parameter->value, value);
    }
    if (by_position < arguments.positional.count || by_name < arguments.named.pairs.count / 2) {
        jinja_fail(run, TS_INVALID, "the macro '%s' has no parameter for one of these arguments",
                   definition->value.text.bytes);
    }
    return output_of(run, scope, definition->body);
}
