/* llguidance's formats take February 29 of any year, the year 0, and a leap second in any minute. Clients' validators
 * refuse those, so a schema gets patterns that rule them out. */
#ifndef TS_COMMON_GRAMMAR_DATES_H
#define TS_COMMON_GRAMMAR_DATES_H

#include <jansson.h>
#include <stdbool.h>

/* Adds them to the `allOf` of every subschema that has such a format. Fails only if memory runs out. */
bool ts_schema_tighten_dates(json_t *schema);

#endif
