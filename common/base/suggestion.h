/* Finds the word that a mistyped one was meant to be, by edit distance. */
#ifndef TS_COMMON_BASE_SUGGESTION_H
#define TS_COMMON_BASE_SUGGESTION_H

#include <stddef.h>

/* Set `typed` and `bytes`, and zero the rest. */
typedef struct ts_suggestion {
    const char *typed;
    size_t bytes;
    const char *best; /* borrowed; NULL while no word is near enough */
    size_t distance;
} ts_suggestion;

/* Case, and `_` for `-`, count for nothing. Of words that are equally near, the first stays. */
void ts_suggestion_consider(ts_suggestion *suggestion, const char *word);

#endif
