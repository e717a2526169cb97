/* Simple Unicode case mapping, in which each letter becomes one other: ß stays as it is. */
#ifndef TS_COMMON_JINJA_LETTERS_H
#define TS_COMMON_JINJA_LETTERS_H

#include "common/jinja/text.h"

/* Which letters become capitals. All others become small. */
typedef enum jinja_capitals {
    JINJA_NO_CAPITALS,
    JINJA_ALL_CAPITALS,
    JINJA_FIRST_CAPITAL,
    JINJA_CAPITALS_AFTER_NON_LETTERS, /* Python's title */
    JINJA_CAPITALS_AFTER_BREAKS,      /* Jinja's title: after white space, a hyphen or an opening bracket */
} jinja_capitals;

jinja_text jinja_change_case(jinja_run *run, jinja_text text, jinja_capitals capitals);

#endif
