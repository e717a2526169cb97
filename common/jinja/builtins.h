/* Filters, tests, methods and global functions: their tables, and how arguments reach them. */
#ifndef TS_COMMON_JINJA_BUILTINS_H
#define TS_COMMON_JINJA_BUILTINS_H

#include "common/jinja/value.h"

enum {
    JINJA_MAX_PARAMETERS = 4
};

typedef struct jinja_arguments {
    jinja_list positional;
    jinja_dict named;
} jinja_arguments;

typedef struct jinja_call {
    jinja_run *run;
    jinja_value self;                     /* what is filtered or tested, or whose method this is */
    jinja_value at[JINJA_MAX_PARAMETERS]; /* by parameter; undefined if left out */
    jinja_arguments rest;                 /* those that no parameter took */
    int variant;
} jinja_call;

struct jinja_builtin {
    const char *name; /* NULL ends a table */
    jinja_value (*function)(const jinja_call *call);
    const char *parameters[JINJA_MAX_PARAMETERS];
    int variant; /* tells apart the entries that share a function */
    bool takes_rest;
};

extern const jinja_builtin JINJA_STRING_METHODS[], JINJA_STRING_FILTERS[]; /* strings.c */
extern const jinja_builtin JINJA_COLLECTION_FILTERS[];                     /* collections.c */
extern const jinja_builtin JINJA_CONVERSION_FILTERS[];                     /* conversions.c */
extern const jinja_builtin JINJA_GLOBALS[];                                /* globals.c */

const jinja_builtin *jinja_find_builtin(jinja_run *run, const jinja_builtin *table, jinja_text name); /* or NULL */
jinja_value jinja_call_builtin(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                               jinja_arguments arguments);

/* Both fail for a name that they do not know. They are in filters.c and predicates.c. */
jinja_value jinja_filter(jinja_run *run, jinja_text name, jinja_value self, jinja_arguments arguments);
bool jinja_test(jinja_run *run, jinja_text name, jinja_value self, jinja_arguments arguments);

jinja_text jinja_join(jinja_run *run, jinja_list items, jinja_text separator);

/* An indent is given as a string or as a number of spaces. */
jinja_text jinja_indentation(jinja_run *run, jinja_value width);

#endif
