/* A tokenizer's tokens, by id and by their bytes, whatever file they came from. Read-only once filled. */
#ifndef TS_COMMON_TEXT_VOCABULARY_H
#define TS_COMMON_TEXT_VOCABULARY_H

#include "kernels/base/status.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct ts_vocabulary ts_vocabulary;

typedef enum ts_token_kind {
    TS_TOKEN_ABSENT,
    TS_TOKEN_ORDINARY, /* made by merging bytes */
    TS_TOKEN_ADDED,    /* made only from its exact spelling, which it adds to generated text */
    TS_TOKEN_SPECIAL,  /* the same, but it adds no text */
} ts_token_kind;

/* How an added token is found in text. */
typedef struct ts_added_flags {
    bool single_word;    /* not if it touches a word */
    bool lstrip, rstrip; /* it swallows the spaces on that side */
    bool normalized;     /* it is looked for after normalisation, not before */
} ts_added_flags;

typedef struct ts_token {
    const char *text; /* not terminated */
    size_t bytes;
    ts_token_kind kind;
    ts_added_flags flags;
} ts_token;

/* Has room for the ids below `capacity`, which is at least 1. */
ts_status ts_vocabulary_create(int capacity, ts_vocabulary **out);
void ts_vocabulary_destroy(ts_vocabulary *vocabulary); /* NULL is allowed */

/* Copies a token. Fails, naming `origin`, if it is empty, or if its id is out of range or taken, or its bytes are. */
ts_status ts_vocabulary_add(ts_vocabulary *vocabulary, int32_t id, ts_token token, const char *origin);

/* Lets merging make an added token too, as it does every ordinary one. No ordinary token may have its bytes. */
void ts_vocabulary_make_mergeable(ts_vocabulary *vocabulary, int32_t id);
bool ts_vocabulary_is_mergeable(const ts_vocabulary *vocabulary, int32_t id); /* the id is below the capacity */

int ts_vocabulary_size(const ts_vocabulary *vocabulary); /* one more than the highest id */

/* Any id may be asked for; one that was not added gives an empty, absent token. */
ts_token ts_vocabulary_token(const ts_vocabulary *vocabulary, int32_t id);

/* The mergeable token with exactly these bytes, or -1. */
int32_t ts_vocabulary_find(const ts_vocabulary *vocabulary, const char *text, size_t bytes);

/* A lower bound on the tokens that merging makes of the text, in one pass over it. */
size_t ts_vocabulary_fewest_tokens(const ts_vocabulary *vocabulary, const char *text, size_t bytes);

/* The lowest byte that is not a mergeable token, or -1. */
int ts_vocabulary_missing_byte(const ts_vocabulary *vocabulary);

/* The added or special token with exactly this spelling, or -1. */
int32_t ts_vocabulary_find_added(const ts_vocabulary *vocabulary, const char *text, size_t bytes);

/* The longest added or special token whose spelling starts the text and whose flag is `normalized`, or -1. */
int32_t ts_vocabulary_match_added(const ts_vocabulary *vocabulary, const char *text, size_t bytes, bool normalized);

#endif
