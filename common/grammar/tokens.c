#include "common/grammar/tokens.h"

#include "common/base/buffer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool spells(const ts_grammar_tokens *tokens, const int32_t *ids, size_t count, const char *text, size_t bytes) {
    size_t at = 0;
    for (size_t i = 0; i < count; i++) {
        size_t length;
        const char *piece = ts_tokenizer_spelling(tokens->tokenizer, ids[i], &length);
        if (ids[i] >= tokens->vocabulary || length == 0 || length > bytes - at ||
            memcmp(piece, text + at, length) != 0) {
            return false;
        }
        at += length;
    }
    return at == bytes;
}

/* Where a grammar leaves no choice of bytes, llguidance allows only the tokens that this gives for them, which are
 * those that the model has learnt. A text that the tokenizer would change, as by normalising it, goes byte by byte. */
static size_t tokenize(const void *context, const uint8_t *text, size_t bytes, uint32_t *out, size_t room) {
    const ts_grammar_tokens *tokens = context;
    int32_t *ids;
    size_t count;
    if (ts_tokenizer_encode(tokens->tokenizer, (const char *)text, bytes, false, &ids, &count) == TS_OK &&
        spells(tokens, ids, count, (const char *)text, bytes)) {
        for (size_t i = 0; i < count && i < room; i++) {
            out[i] = (uint32_t)ids[i];
        }
    } else {
        for (count = 0; count < bytes && tokens->of_byte[text[count]] >= 0; count++) {
            if (count < room) {
                out[count] = (uint32_t)tokens->of_byte[text[count]];
            }
        }
    }
    free(ids);
    return count;
}

/* Added, end and unnamed tokens are marked, so that only a grammar that names their ids can have them. */
static ts_status list_token(ts_grammar_tokens *tokens, int32_t id, ts_buffer *spellings) {
    size_t bytes;
    const char *text = ts_tokenizer_spelling(tokens->tokenizer, id, &bytes);
    if (bytes == 0 || ts_tokenizer_find_added(tokens->tokenizer, text, bytes) == id ||
        ts_tokens_hold(tokens->ends, tokens->end_count, id)) {
        char name[24];
        return ts_buffer_append(spellings, name,
                                (size_t)snprintf(name, sizeof name, "%c<[%d]>", TS_LLG_ADDED_MARK, id));
    }
    if (bytes == 1) {
        tokens->of_byte[(unsigned char)text[0]] = id;
    }
    if (bytes <= TS_GAP_TOKENS && text[0] == '\n' && text[bytes - 1] == '\n') {
        tokens->gaps[bytes - 1] = id;
    }
    return ts_buffer_append(spellings, text, bytes);
}

static ts_status make_table(ts_grammar_tokens *tokens, ts_buffer *lengths, ts_buffer *spellings) {
    memset(tokens->gaps, -1, sizeof tokens->gaps);
    memset(tokens->of_byte, -1, sizeof tokens->of_byte);
    for (int32_t id = 0; id < tokens->vocabulary; id++) {
        size_t before = spellings->bytes;
        TS_TRY(list_token(tokens, id, spellings));
        TS_TRY(ts_buffer_append(lengths, &(uint32_t){(uint32_t)(spellings->bytes - before)}, sizeof(uint32_t)));
    }
    ts_llg_tokenizer_setup setup = {.struct_bytes = sizeof setup,
                                    .vocabulary = (uint32_t)tokens->vocabulary,
                                    .end_token = (uint32_t)tokens->ends[0],
                                    .token_lengths = lengths->data,
                                    .token_bytes = spellings->data,
                                    .tokenize_takes_only_utf8 = true,
                                    .tokenize = tokenize,
                                    .context = tokens,
                                    .other_end_tokens = (const uint32_t *)tokens->ends + 1,
                                    .other_end_token_count = (uint32_t)tokens->end_count - 1};
    char error[256] = "";
    tokens->table = tokens->library->new_tokenizer_v2(&setup, error, sizeof error);
    return tokens->table != NULL ? TS_OK : TS_FAIL(TS_UNSUPPORTED, "llguidance refuses this model's tokens: %s", error);
}

ts_status ts_grammar_tokens_make(ts_grammar_tokens *tokens) {
    if (tokens->tokenizer == NULL || tokens->end_count == 0) {
        return TS_FAIL(TS_UNSUPPORTED, "schemas and grammars need a model with %s, and this one has none",
                       tokens->tokenizer == NULL ? "a tokenizer" : "an end token (eos_token_id)");
    }
    TS_TRY(ts_llguidance_load(&tokens->library));
    ts_buffer lengths = {0};
    ts_buffer spellings = {0};
    ts_status status = make_table(tokens, &lengths, &spellings);
    ts_buffer_free(&lengths);
    ts_buffer_free(&spellings);
    return status;
}

void ts_grammar_tokens_free(ts_grammar_tokens *tokens) {
    if (tokens->table != NULL) {
        tokens->library->free_tokenizer(tokens->table);
    }
}
