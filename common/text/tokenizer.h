/* Text to token ids and back, from a model folder's tiktoken.model or else its tokenizer.json, and its
 * tokenizer_config.json. */
#ifndef TS_COMMON_TEXT_TOKENIZER_H
#define TS_COMMON_TEXT_TOKENIZER_H

#include "common/text/encode_bound.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    TS_TOKENIZER_REFUSAL_BYTES = 1024
};

/* Read-only once open, so any number of threads may share one. */
typedef struct ts_tokenizer ts_tokenizer;

/* Fails with TS_NOT_FOUND, and only then, if the model has no tokenizer. */
ts_status ts_tokenizer_open(const char *model_path, ts_tokenizer **out);
void ts_tokenizer_close(ts_tokenizer *tokenizer); /* NULL is allowed */

/* For work that token ids can also do. Succeeds with NULL if the model has no tokenizer, or has a tokenizer.json that
 * is unsupported or broken. In those last cases `refusal` says why; otherwise it is empty. */
ts_status ts_tokenizer_open_optional(const char *model_path, ts_tokenizer **out,
                                     char refusal[TS_TOKENIZER_REFUSAL_BYTES]);

/* One more than the highest id that the tokenizer's files name. */
int ts_tokenizer_size(const ts_tokenizer *tokenizer);

/* A hash of what each id spells, whichever file it came from. */
uint64_t ts_tokenizer_digest(const ts_tokenizer *tokenizer);

/* The ids that the tokenizer's files say end a text or a turn. Returns how many. */
int ts_tokenizer_end_tokens(const ts_tokenizer *tokenizer, const int32_t **ids);

/* The token that the tokenizer's files put before every text, such as <|begin_of_text|>, or -1. */
int32_t ts_tokenizer_leading_token(const ts_tokenizer *tokenizer);

/* Encodes UTF-8 text into ids, which the caller frees. The spelling of an added token such as <|im_end|> stays
 * ordinary text unless `parse_special` is set. */
ts_status ts_tokenizer_encode(const ts_tokenizer *tokenizer, const char *text, size_t bytes, bool parse_special,
                              int32_t **ids, size_t *count);

/* The same within a bound, for a whole prompt, which gets the leading token unless it starts with that already. A chat
 * template writes its own, so what it renders does not come here. */
ts_status ts_tokenizer_encode_prompt(const ts_tokenizer *tokenizer, const char *text, size_t bytes, bool parse_special,
                                     ts_encode_bound *bound, int32_t **ids, size_t *count);

/* Like ts_tokenizer_encode with `parse_special`, but a spelling stays text if any of its bytes is flagged in
 * `stays_text`, [bytes]. */
ts_status ts_tokenizer_encode_mixed(const ts_tokenizer *tokenizer, const char *text, size_t bytes,
                                    const bool *stays_text, ts_encode_bound *bound, int32_t **ids, size_t *count);

/* The bytes that a token adds to generated text, which need not be whole characters. Special tokens and ids that the
 * tokenizer does not name add none. */
const char *ts_tokenizer_piece(const ts_tokenizer *tokenizer, int32_t id, size_t *bytes);

/* A token's bytes, not terminated, whether or not it is special. An id that the tokenizer does not name has none. */
const char *ts_tokenizer_spelling(const ts_tokenizer *tokenizer, int32_t id, size_t *bytes);

/* Whether reading valid text with `parse_special` would find an added token in it. */
bool ts_tokenizer_spells_added(const ts_tokenizer *tokenizer, const char *text, size_t bytes);

/* The added token, special or not, with exactly this spelling, or -1. */
int32_t ts_tokenizer_find_added(const ts_tokenizer *tokenizer, const char *spelling, size_t bytes);

#endif
