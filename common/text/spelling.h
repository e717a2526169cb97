/* The text that token ids spell, with special tokens written out: the reverse of encoding a prompt. */
#ifndef TS_COMMON_TEXT_SPELLING_H
#define TS_COMMON_TEXT_SPELLING_H

#include "common/base/buffer.h"
#include "common/text/tokenizer.h"

/* Appends valid UTF-8, in which bytes that form no character have become U+FFFD. Unless it is NULL, `offsets` has room
 * for count + 1: the characters that end before each token, and then all of them. */
ts_status ts_spell_tokens(const ts_tokenizer *tokenizer, const int32_t *ids, size_t count, ts_buffer *text,
                          size_t *offsets);

/* The length of their spellings, before any byte is replaced. */
size_t ts_spelled_bytes(const ts_tokenizer *tokenizer, const int32_t *ids, size_t count);

#endif
