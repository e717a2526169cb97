/* The parts of a value: subject.name, subject[key] and subject[start:stop:step]. What is absent is undefined, but a
 * part of something undefined is a failure. */
#ifndef TS_COMMON_JINJA_ACCESS_H
#define TS_COMMON_JINJA_ACCESS_H

#include "common/jinja/value.h"

/* As in Jinja, the first prefers a method to an item of the same name, and the second prefers the item. */
jinja_value jinja_attribute(jinja_run *run, jinja_value subject, jinja_value name);
jinja_value jinja_item(jinja_run *run, jinja_value subject, jinja_value key);

/* A bound may be none. */
jinja_value jinja_slice(jinja_run *run, jinja_value subject, jinja_value start, jinja_value stop, jinja_value step);

/* What filters mean by an attribute: a key, or keys joined by dots, as in "function.name". */
jinja_value jinja_follow(jinja_run *run, jinja_value subject, jinja_value path);

size_t jinja_length(jinja_run *run, jinja_value subject);

#endif
