/* Python's order and membership of values, and a stable merge sort. */
#ifndef TS_COMMON_JINJA_COMPARE_H
#define TS_COMMON_JINJA_COMPARE_H

#include "common/jinja/value.h"

bool jinja_less(jinja_run *run, jinja_value left, jinja_value right); /* fails for kinds that have no order */
bool jinja_contains(jinja_run *run, jinja_value container, jinja_value item);

/* `relation` is one of == != < <= > >= in, or "not in". */
bool jinja_relate(jinja_run *run, const char *relation, jinja_value left, jinja_value right);

/* A new list of the items in the order of their keys, [items.count]. Items with equal keys keep their order. */
jinja_list jinja_sort(jinja_run *run, jinja_list items, const jinja_value *keys, bool descending);

#endif
