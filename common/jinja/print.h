/* Values as text, spelled as Python's str and json.dumps spell them. An escape has the origin of the character that it
 * stands for. Numbers have no origin, so their digits count as data. */
#ifndef TS_COMMON_JINJA_PRINT_H
#define TS_COMMON_JINJA_PRINT_H

#include "common/jinja/value.h"

jinja_text jinja_to_text(jinja_run *run, jinja_value value);

typedef struct jinja_json_style {
    jinja_text after_item, after_key;
    const jinja_text *indent; /* NULL for one line */
    bool ascii_only, sort_keys;
} jinja_json_style;

jinja_json_style jinja_plain_json_style(void);
jinja_text jinja_to_json(jinja_run *run, jinja_value value, const jinja_json_style *style);

#endif
