/* Incremental detokenization and stop conditions: the one place where accepted tokens become a request's result. It
 * takes them one at a time, and owns end tokens, stop tokens, stop strings, the token limit, the count of tokens, their
 * log-probabilities and their text. So the result cannot depend on how many tokens a round accepted. For one thread at
 * a time. */
#ifndef TS_COMMON_TEXT_COMMIT_H
#define TS_COMMON_TEXT_COMMIT_H

#include "common/text/tokenizer.h"

#define TS_THINK_BEGIN "<think>"
#define TS_THINK_END "</think>"

enum {
    TS_MAX_STOP_STRINGS = 64,
    TS_MAX_STOP_STRING_BYTES = 1024,
    TS_MAX_STOP_TOKENS = 1024,
};

typedef struct ts_commit ts_commit;

typedef enum ts_finish {
    TS_FINISH_NONE,   /* still going */
    TS_FINISH_STOP,   /* an end token, a stop token or a stop string; it wins if the limit falls on the same token */
    TS_FINISH_LENGTH, /* max_tokens */
} ts_finish;

/* The arrays are copied. The tokenizer is borrowed, and must outlive the commit. */
typedef struct ts_commit_rules {
    const ts_tokenizer *tokenizer; /* NULL: there is no text, and stop strings are refused */
    int max_tokens;                /* at least 1; the caller has cut it to what the context leaves */
    int min_tokens;                /* No stop string ends the text at one of the first this many tokens. */

    /* From the model's config. The tokenizer's own end tokens are added to them. */
    const int32_t *end_tokens;
    size_t end_token_count;
    bool ignore_end_tokens;

    /* Like an end token, a stop token is counted and returned but adds no text. */
    const int32_t *stop_tokens;
    size_t stop_token_count;

    /* UTF-8, not empty and not terminated. The text ends before the earliest one that the last token completed. A
     * special token has no text, but a stop string that holds its whole spelling matches it. */
    const char *const *stop_strings;
    const size_t *stop_string_bytes; /* [stop_string_count] */
    size_t stop_string_count;

    /* A chat's reply may open with reasoning, or start inside it. Stop strings then pass over that and the line breaks
     * after it, unless they are just the spelling of an added token. */
    bool is_chat, in_reasoning;
} ts_commit_rules;

/* What became ready since the last drain. It points into the commit, and is valid until the next push or drain. */
typedef struct ts_commit_chunk {
    const int32_t *tokens; /* [token_count] */
    const float *logprobs; /* [token_count] */
    size_t token_count;
    /* Valid UTF-8, in which bytes that form no character have become U+FFFD. It may hold NUL bytes and has no
     * terminator. Text that may yet become part of a character or a stop string waits for a later chunk. */
    const char *text;
    size_t text_bytes;
} ts_commit_chunk;

/* Fails with TS_INVALID, naming the rule, if one is malformed or over its limit. */
ts_status ts_commit_create(const ts_commit_rules *rules, ts_commit **out);
void ts_commit_destroy(ts_commit *commit); /* NULL is allowed */

/* One with no stops and no limit. Drained after each push, it tells what text each token adds. */
ts_status ts_commit_create_decoder(const ts_tokenizer *tokenizer, ts_commit **out);

/* Takes the next accepted token. Once finished it ignores tokens, so a whole accepted run may be pushed unchecked.
 * Fails only if memory runs out, after which the commit can only be destroyed. */
ts_status ts_commit_push(ts_commit *commit, int32_t token, float logprob);

/* Call after each round. Once finished, nothing is held back. */
ts_commit_chunk ts_commit_drain(ts_commit *commit);

/* The end tokens and stop tokens that it stops at. Returns how many. */
size_t ts_commit_final_tokens(const ts_commit *commit, const int32_t **ids);

ts_finish ts_commit_finish(const ts_commit *commit);
int ts_commit_stop_string(const ts_commit *commit); /* the index of the one that ended the text, or -1 */
int ts_commit_token_count(const ts_commit *commit); /* taken so far: the completion's tokens */

#endif
