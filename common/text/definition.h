/* A tokenizer's vocabulary, merges and settings, in one form for both file formats. */
#ifndef TS_COMMON_TEXT_DEFINITION_H
#define TS_COMMON_TEXT_DEFINITION_H

#include "common/formats/json.h"
#include "common/text/bpe.h"
#include "common/text/splitter.h"

enum {
    TS_MAX_TOKENIZER_END_TOKENS = 2,
    TS_MAX_TOKENIZER_IDS = 1 << 22,
};

typedef struct ts_tokenizer_definition {
    ts_bpe bpe;
    ts_splitter *splitter; /* gives the pieces that are merged */
    bool nfc;
    /* Before anything else, text is cut every `slice_characters`, and within longer runs of spaces or of non-spaces. */
    size_t slice_characters;
    size_t run_characters;
    int32_t leading_token; /* or -1 */
    int end_token_count;
    int32_t end_tokens[TS_MAX_TOKENIZER_END_TOKENS];
} ts_tokenizer_definition;

/* Gives one with no tokens, patterns or cuts. It must be freed even after a failure. */
ts_status ts_definition_start(ts_tokenizer_definition *out);
void ts_definition_free(ts_tokenizer_definition *definition);

/* The added token that tokenizer_config.json names under a key such as "bos_token", or -1. */
int32_t ts_definition_named_token(const ts_tokenizer_definition *definition, ts_json_fields config, const char *key);

/* Takes the config's eos_token and <|im_end|>, where they are added tokens. */
void ts_definition_read_end_tokens(ts_tokenizer_definition *definition, ts_json_fields config);

#endif
