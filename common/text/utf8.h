/* Reading UTF-8 one character at a time. */
#ifndef TS_COMMON_TEXT_UTF8_H
#define TS_COMMON_TEXT_UTF8_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    TS_UTF8_INVALID = -1, /* no character starts with these bytes and the one after them */
    TS_UTF8_CUT = -2,     /* the text ends inside what may still become a character */
};

typedef struct ts_utf8_character {
    int32_t code; /* a code point, TS_UTF8_INVALID or TS_UTF8_CUT */
    size_t bytes; /* at least 1; after a fault, those that one U+FFFD replaces (Unicode's "maximal subpart") */
} ts_utf8_character;

/* Reads the first character of a text that is not empty. */
ts_utf8_character ts_utf8_read(const char *text, size_t bytes);

/* The length of the text's longest prefix of whole characters: `bytes` if it is all valid. */
size_t ts_utf8_valid_bytes(const char *text, size_t bytes);

bool ts_is_white_space(int32_t code); /* Unicode's White_Space */

#endif
