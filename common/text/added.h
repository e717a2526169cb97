/* Finds a tokenizer's added and special tokens in a text, before BPE, as the flags of each one direct. */
#ifndef TS_COMMON_TEXT_ADDED_H
#define TS_COMMON_TEXT_ADDED_H

#include "common/text/vocabulary.h"

/* The caller sets the first five fields, and leaves the others zero. */
typedef struct ts_added_search {
    const ts_vocabulary *vocabulary;
    const char *text; /* valid UTF-8 */
    size_t bytes;
    bool normalized;        /* looks for the tokens that have this flag, or for the others */
    const bool *stays_text; /* [bytes], or NULL: a spelling that holds one of these bytes is passed over */

    size_t at;         /* where the next spelling may start */
    size_t given;      /* the text before this has been given out or stripped */
    size_t spaces_end; /* of the last run of spaces that a token stripped on its right */
} ts_added_search;

typedef struct ts_added_find {
    const char *text; /* what stands before the token; may be empty */
    size_t bytes;
    int32_t token; /* -1 if there is no other, and `text` is all the rest */
} ts_added_find;

ts_added_find ts_added_next(ts_added_search *search);

#endif
