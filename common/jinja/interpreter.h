/* The tree-walking interpreter, which runs a parsed template. */
#ifndef TS_COMMON_JINJA_INTERPRETER_H
#define TS_COMMON_JINJA_INTERPRETER_H

#include "common/jinja/builtins.h"
#include "common/jinja/syntax.h"

/* evaluate.c */
jinja_value jinja_evaluate(jinja_run *run, const jinja_scope *scope, const jinja_node *expression);

/* execute.c. The statements get a scope of their own inside `outer`. */
jinja_text jinja_capture(jinja_run *run, const jinja_scope *outer, const jinja_node *statements);
jinja_text jinja_call_macro(jinja_run *run, jinja_value macro, jinja_arguments arguments);

#endif
