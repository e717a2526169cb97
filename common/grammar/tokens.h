/* A model's tokens as llguidance takes them. Read-only once made, so any number of threads may share them. */
#ifndef TS_COMMON_GRAMMAR_TOKENS_H
#define TS_COMMON_GRAMMAR_TOKENS_H

#include "common/grammar/llguidance.h"
#include "common/text/tokenizer.h"

enum {
    TS_MAX_GRAMMAR_END_TOKENS = 64,
    TS_GAP_TOKENS = 2,
};

/* The owner sets the first four members, and zeroes the rest. It may not move afterwards. */
typedef struct ts_grammar_tokens {
    const ts_tokenizer *tokenizer;
    int vocabulary;
    int end_count;
    int32_t ends[TS_MAX_GRAMMAR_END_TOKENS];

    const ts_llguidance *library;
    ts_llg_tokenizer *table;     /* NULL until it is made */
    int32_t gaps[TS_GAP_TOKENS]; /* one line break, and two; -1 where that is no token */
    int32_t of_byte[256];        /* or -1 */
} ts_grammar_tokens;

/* Takes most of a second for a large vocabulary. Fails with TS_UNSUPPORTED if grammars cannot be used at all. */
ts_status ts_grammar_tokens_make(ts_grammar_tokens *tokens);
void ts_grammar_tokens_free(ts_grammar_tokens *tokens);

static inline bool ts_tokens_hold(const int32_t *tokens, int count, int32_t token) {
    for (int i = 0; i < count; i++) {
        if (tokens[i] == token) {
            return true;
        }
    }
    return false;
}

#endif
