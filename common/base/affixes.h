/* Prefix, suffix and membership tests on NUL-terminated strings. */
#ifndef TS_COMMON_BASE_AFFIXES_H
#define TS_COMMON_BASE_AFFIXES_H

#include <stdbool.h>
#include <string.h>

static inline bool ts_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool ts_ends_with(const char *text, const char *suffix) {
    size_t bytes = strlen(text);
    return bytes >= strlen(suffix) && strcmp(text + bytes - strlen(suffix), suffix) == 0;
}

/* `list` ends with NULL. */
static inline bool ts_is_among(const char *text, const char *const *list) {
    while (*list != NULL && strcmp(text, *list) != 0) {
        list++;
    }
    return *list != NULL;
}

#endif
