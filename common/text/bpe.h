/* Byte-pair encoding of one piece of text, in which a token's id is also its rank among merges. */
#ifndef TS_COMMON_TEXT_BPE_H
#define TS_COMMON_TEXT_BPE_H

#include "common/base/buffer.h"
#include "common/text/vocabulary.h"

/* Appends the piece's tokens to `ids`, as int32_t, in O(n log n). Every byte must be a token, and the piece shorter
 * than 2 GiB. `scratch` is working memory that the caller keeps between calls and frees. */
ts_status ts_bpe_encode(const ts_vocabulary *vocabulary, const char *piece, size_t bytes, ts_buffer *scratch,
                        ts_buffer *ids);

#endif
