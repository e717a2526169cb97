#include "common/grammar/dates.h"

#include "common/base/affixes.h"

#include <string.h>

#define YEAR "([1-9]...|.[1-9]..|..[1-9].|...[1-9])"
#define MULTIPLE_OF_4 "(0[48]|[2468][048]|[13579][26])"
#define LEAP_YEAR "(.." MULTIPLE_OF_4 "|" MULTIPLE_OF_4 "00)"
#define DAY "(" YEAR "-(0[13-9]-..|1.-..|02-([01].|2[0-8]))|" LEAP_YEAR "-02-29)"
#define NO_LEAP_SECOND "..:..:[0-5]"

static const struct {
    const char *format, *pattern;
} PATTERNS[] = {{"date", "^" DAY}, {"time", "^" NO_LEAP_SECOND}, {"date-time", "^" DAY "." NO_LEAP_SECOND}};

/* Keywords whose values are data, and those whose members are schemas under names of any kind. */
static const char *const DATA[] = {"const", "enum", "default", "examples", NULL};
static const char *const NAMED[] = {"properties", "patternProperties", "dependentSchemas",
                                    "$defs",      "definitions",       NULL};

static bool add_pattern(json_t *schema, const char *pattern) {
    if (json_object_get(schema, "allOf") == NULL && json_object_set_new(schema, "allOf", json_array()) != 0) {
        return false;
    }
    json_t *all = json_object_get(schema, "allOf"); /* llguidance refuses one that is no list. */
    return !json_is_array(all) || json_array_append_new(all, json_pack("{ss}", "pattern", pattern)) == 0;
}

static bool tighten(json_t *value, bool keys_are_names) {
    bool done = true;
    for (size_t i = 0; i < json_array_size(value); i++) {
        done = done && tighten(json_array_get(value, i), false);
    }
    const char *key;
    json_t *member;
    json_object_foreach(value, key, member) {
        if (keys_are_names || !ts_is_among(key, DATA)) {
            done = done && tighten(member, !keys_are_names && ts_is_among(key, NAMED));
        }
    }
    const char *format = keys_are_names ? NULL : json_string_value(json_object_get(value, "format"));
    for (size_t i = 0; format != NULL && i < sizeof PATTERNS / sizeof *PATTERNS; i++) {
        done = done && (strcmp(format, PATTERNS[i].format) != 0 || add_pattern(value, PATTERNS[i].pattern));
    }
    return done;
}

bool ts_schema_tighten_dates(json_t *schema) {
    return tighten(schema, false);
}
