/* The arithmetic operators, on numbers, strings and lists. Integers have 64 bits, and overflow fails. */
#ifndef TS_COMMON_JINJA_ARITHMETIC_H
#define TS_COMMON_JINJA_ARITHMETIC_H

#include "common/jinja/value.h"

/* `symbol` is +, -, ~, *, **, %, / or its double. */
jinja_value jinja_calculate(jinja_run *run, const char *symbol, jinja_value left, jinja_value right);

_Noreturn void jinja_refuse_large_integer(jinja_run *run);

#endif
