/* Subscripts, slices and lengths. What is absent is undefined, but a part of something undefined is a failure. */
#ifndef TS_COMMON_JINJA_ACCESS_H
#define TS_COMMON_JINJA_ACCESS_H

#include "common/jinja/value.h"

typedef jinja_value jinja_subscript(jinja_run *run, jinja_value subject, jinja_value key);

/* An item of a container, and never a method; methods.h has the subscripts that find both. */
jinja_value jinja_find_item(jinja_run *run, jinja_value subject, jinja_value key);

/* A bound may be none. */
jinja_value jinja_slice(jinja_run *run, jinja_value subject, jinja_value start, jinja_value stop, jinja_value step);

/* Follows a key, or keys joined by dots as in "function.name", taking each step with `subscript`. */
jinja_value jinja_follow(jinja_run *run, jinja_value subject, jinja_value path, jinja_subscript *subscript);

size_t jinja_length(jinja_run *run, jinja_value subject);

#endif
