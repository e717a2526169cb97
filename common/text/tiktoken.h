/* Reads Kimi's tokenizer files, tiktoken.model and tokenizer_config.json, into a definition that knows no format. */
#ifndef TS_COMMON_TEXT_TIKTOKEN_H
#define TS_COMMON_TEXT_TIKTOKEN_H

#include "common/text/vocabulary.h"

enum {
    TS_MAX_TOKENIZER_END_TOKENS = 2
};

typedef struct ts_tokenizer_definition {
    ts_vocabulary *vocabulary; /* every single byte is an ordinary token */
    const char *pattern;       /* static; splits text into the pieces that are merged, in PCRE2 with UTF and UCP */
    /* Before anything else, text is cut every `slice_characters`, and within longer runs of spaces or of non-spaces. */
    size_t slice_characters;
    size_t run_characters;
    int end_token_count;
    int32_t end_tokens[TS_MAX_TOKENIZER_END_TOKENS];
} ts_tokenizer_definition;

/* Fails with TS_NOT_FOUND, and only then, if there is no tiktoken.model. The caller destroys the vocabulary, even after
 * a failure. */
ts_status ts_tiktoken_read(const char *folder, ts_tokenizer_definition *out);

#endif
