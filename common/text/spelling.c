#include "common/text/spelling.h"

#include "common/text/utf8.h"

#include <string.h>

static const char REPLACEMENT[] = "\xef\xbf\xbd";

/* A cut character stays in `pending`, unless no more will come. */
static ts_status move_characters(ts_buffer *pending, bool is_last, ts_buffer *text, size_t *characters) {
    const char *bytes = pending->data;
    size_t at = 0;
    while (at < pending->bytes) {
        ts_utf8_character character = ts_utf8_read(bytes + at, pending->bytes - at);
        if (character.code == TS_UTF8_CUT && !is_last) {
            break;
        }
        TS_TRY(character.code < 0 ? ts_buffer_append(text, REPLACEMENT, strlen(REPLACEMENT))
                                  : ts_buffer_append(text, bytes + at, character.bytes));
        at += character.bytes;
        ++*characters;
    }
    ts_buffer_drop_front(pending, at);
    return TS_OK;
}

ts_status ts_spell_tokens(const ts_tokenizer *tokenizer, const int32_t *ids, size_t count, ts_buffer *text,
                          size_t *offsets) {
    ts_buffer pending = {0};
    size_t characters = 0;
    ts_status status = TS_OK;
    for (size_t i = 0; status == TS_OK && i <= count; i++) {
        if (offsets != NULL) {
            offsets[i] = characters;
        }
        size_t bytes = 0;
        const char *spelling = i < count ? ts_tokenizer_spelling(tokenizer, ids[i], &bytes) : "";
        status = ts_buffer_append(&pending, spelling, bytes);
        status = status == TS_OK ? move_characters(&pending, i + 1 >= count, text, &characters) : status;
    }
    ts_buffer_free(&pending);
    return status;
}

size_t ts_spelled_bytes(const ts_tokenizer *tokenizer, const int32_t *ids, size_t count) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        size_t bytes;
        ts_tokenizer_spelling(tokenizer, ids[i], &bytes);
        total += bytes;
    }
    return total;
}
