/* Attribute lookup: subject.name and subject[key], each of which finds an item or a bound method. */
#ifndef TS_COMMON_JINJA_METHODS_H
#define TS_COMMON_JINJA_METHODS_H

#include "common/jinja/value.h"

/* As in Jinja, the first prefers a method to an item of the same name, and the second prefers the item. */
jinja_value jinja_attribute(jinja_run *run, jinja_value subject, jinja_value name);
jinja_value jinja_item(jinja_run *run, jinja_value subject, jinja_value key);

#endif
