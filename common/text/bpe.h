/* Byte-level byte-pair encoding (BPE) of one pre-tokenized piece of text. */
#ifndef TS_COMMON_TEXT_BPE_H
#define TS_COMMON_TEXT_BPE_H

#include "common/base/buffer.h"
#include "common/text/encode_bound.h"
#include "common/text/merges.h"
#include "common/text/vocabulary.h"

typedef struct ts_bpe {
    ts_vocabulary *vocabulary;
    /* If NULL, every byte is a token, and any two tokens that spell a third merge, with its id as their rank. */
    ts_merges *merges;
    bool whole_pieces; /* a piece that is a token is taken as it is, whatever the merges would make of it */
} ts_bpe;

/* Appends the piece's tokens to `ids`, as int32_t, in O(n log n). A byte that is no token is left out, as the
 * tokenizers library does. `scratch` is working memory that the caller keeps between calls and frees. */
ts_status ts_bpe_encode(const ts_bpe *bpe, const char *piece, size_t bytes, ts_encode_bound *bound, ts_buffer *scratch,
                        ts_buffer *ids);

#endif
