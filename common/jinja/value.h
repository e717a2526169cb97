/* The values of the language, which behave as Python's do. Only a namespace can change once it is made. */
#ifndef TS_COMMON_JINJA_VALUE_H
#define TS_COMMON_JINJA_VALUE_H

#include "common/jinja/text.h"

typedef struct jinja_value jinja_value;
typedef struct jinja_node jinja_node;
typedef struct jinja_builtin jinja_builtin;

typedef enum jinja_kind {
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOLEAN,
    JINJA_INTEGER,
    JINJA_FLOAT,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_GENERATOR, /* what filters such as select give: true even when empty, and without a length */
    JINJA_DICT,
    JINJA_NAMESPACE,
    JINJA_LOOP,
    JINJA_MACRO,
    JINJA_FUNCTION,
} jinja_kind;

/* A zeroed one is empty. */
typedef struct jinja_list {
    jinja_value *items;
    size_t count;
    size_t capacity;
} jinja_list;

/* In the order of insertion. A zeroed one is empty. */
typedef struct jinja_dict {
    jinja_list pairs; /* key, value, key, value... */
} jinja_dict;

typedef struct jinja_scope {
    jinja_dict names;
    const struct jinja_scope *outer;
} jinja_scope;

/* A zeroed one is undefined. */
struct jinja_value {
    jinja_kind kind;
    union {
        const char *missing_name; /* undefined: for messages; may be NULL */
        int64_t integer;          /* also a boolean */
        double real;
        jinja_text text;
        jinja_list list; /* also a tuple or a generator */
        jinja_dict dict;
        jinja_dict *fields; /* namespace */
        struct {
            jinja_list items;
            size_t index;
        } loop;
        struct {
            const jinja_node *definition;
            const jinja_scope *scope;
        } macro;
        struct {
            const jinja_builtin *builtin;
            const jinja_value *self; /* NULL unless it is a method */
        } function;
    };
};

#define JINJA_UNDEFINED_VALUE ((jinja_value){.kind = JINJA_UNDEFINED})

jinja_value jinja_none(void);
jinja_value jinja_boolean(bool truth);
jinja_value jinja_integer(int64_t integer);
jinja_value jinja_float(double real);
jinja_value jinja_string(jinja_text text);
jinja_value jinja_sequence(jinja_kind kind, jinja_list list);
jinja_value jinja_mapping(jinja_dict dict);

/* Borrows the strings. They count as data, except for the `own_words`, unless `is_data` is false. */
jinja_value jinja_from_json(jinja_run *run, const json_t *json, bool is_data, const char *const *own_words);

bool jinja_equal(jinja_run *run, const jinja_value *left, const jinja_value *right);
size_t jinja_common_items(jinja_run *run, jinja_list left, jinja_list right); /* how many leading ones are equal */

void jinja_push(jinja_run *run, jinja_list *list, jinja_value item);
jinja_value *jinja_lookup(jinja_run *run, jinja_dict dict, jinja_value key); /* NULL if absent */
void jinja_assign(jinja_run *run, jinja_dict *dict, jinja_value key, jinja_value value);
jinja_list jinja_pairs(jinja_run *run, jinja_dict dict); /* tuples of key and value */

bool jinja_is_whole(jinja_value value); /* an integer or a boolean */
bool jinja_is_number(jinja_value value);
bool jinja_is_indexed(jinja_value value); /* a list or a tuple */
bool jinja_is_given(jinja_value value);   /* neither undefined nor none */
bool jinja_is_true(jinja_value value);

/* Fails with "cannot ACTION a list", or the like. */
_Noreturn void jinja_refuse(jinja_run *run, const char *action, jinja_value value);
const char *jinja_kind_name(jinja_value value);

/* Each fails for a value of another kind. */
int64_t jinja_expect_integer(jinja_run *run, jinja_value value);
double jinja_expect_number(jinja_run *run, jinja_value value);
jinja_text jinja_expect_string(jinja_run *run, jinja_value value);

/* What a loop visits: items, characters or keys. It may be the value's own list, so do not change it. */
jinja_list jinja_items(jinja_run *run, jinja_value value);

#endif
