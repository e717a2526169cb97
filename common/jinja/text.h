/* Strings with taint tracking: each byte records whether it came from the template or from the request. That origin
 * follows a byte through every cut and copy, and never affects a comparison or a search. */
#ifndef TS_COMMON_JINJA_TEXT_H
#define TS_COMMON_JINJA_TEXT_H

#include "common/jinja/run.h"

#include <stdint.h>

typedef struct jinja_store jinja_store;

/* A view of UTF-8 that never changes, so it is copied freely. */
typedef struct jinja_text {
    const char *bytes; /* never NULL */
    size_t length;
    const bool *from_data; /* [length]; NULL if all are the template's */
    jinja_store *store;    /* where it may grow in place; must be NULL in a text that outlives its run */
} jinja_text;

#define JINJA_NOT_FOUND SIZE_MAX

/* These two borrow their bytes. */
jinja_text jinja_own_text(const char *terminated);
jinja_text jinja_data_text(jinja_run *run, const char *bytes, size_t length);

jinja_text jinja_cut(jinja_text text, size_t start, size_t end); /* bytes; `end` is not included */
bool jinja_text_is(jinja_text text, const char *word);

/* Appending again and again takes time and memory in proportion to the result. */
void jinja_append(jinja_run *run, jinja_text *text, jinja_text more);
void jinja_append_own(jinja_run *run, jinja_text *text, const char *terminated);
void jinja_append_bytes(jinja_run *run, jinja_text *text, const char *bytes, size_t length, bool from_data);
void jinja_append_code(jinja_run *run, jinja_text *text, int32_t code, bool from_data);

/* The offset of the first match at or after `start`. */
size_t jinja_find(jinja_run *run, jinja_text text, jinja_text needle, size_t start);

typedef struct jinja_character {
    jinja_text text;
    int32_t code;
    bool from_data;
} jinja_character;

/* Takes the first character off a text that is not empty. */
jinja_character jinja_take_character(jinja_run *run, jinja_text *text);
size_t jinja_count_characters(jinja_run *run, jinja_text text);
jinja_text jinja_cut_characters(jinja_run *run, jinja_text text, size_t start, size_t end);

bool jinja_is_space(int32_t code);

/* Without the leading or trailing characters that are in `set`; NULL means white space. */
jinja_text jinja_strip_start(jinja_run *run, jinja_text text, const jinja_text *set);
jinja_text jinja_strip_end(jinja_run *run, jinja_text text, const jinja_text *set);

#endif
