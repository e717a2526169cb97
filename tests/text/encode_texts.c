/* encode_texts FOLDER: encodes many texts with one tokenizer. Standard input has, for each, its length as a uint32_t
 * and its bytes. Standard output has three lists for each, as a uint32_t count and the items: its ids as plain text,
 * the bytes that they decode to, and its ids as a prompt with parse_special. */
#include "common/base/buffer.h"
#include "common/text/tokenizer.h"

#include <stdio.h>
#include <stdlib.h>

static void write_list(const void *items, size_t item_bytes, size_t count) {
    uint32_t written = (uint32_t)count;
    fwrite(&written, sizeof written, 1, stdout);
    if (count > 0) {
        fwrite(items, item_bytes, count, stdout);
    }
}

static ts_status write_decoded(const ts_tokenizer *tokenizer, const int32_t *ids, size_t count) {
    ts_buffer text = {0};
    ts_status status = TS_OK;
    for (size_t i = 0; i < count && status == TS_OK; i++) {
        size_t bytes;
        const char *piece = ts_tokenizer_piece(tokenizer, ids[i], &bytes);
        status = ts_buffer_append(&text, piece, bytes);
    }
    write_list(text.data, 1, text.bytes);
    ts_buffer_free(&text);
    return status;
}

static ts_status answer(const ts_tokenizer *tokenizer, const char *text, size_t bytes) {
    int32_t *ids;
    size_t count;
    TS_TRY(ts_tokenizer_encode(tokenizer, text, bytes, false, &ids, &count));
    write_list(ids, sizeof *ids, count);
    ts_status status = write_decoded(tokenizer, ids, count);
    free(ids);
    TS_TRY(status);
    TS_TRY(ts_tokenizer_encode_prompt(tokenizer, text, bytes, true, &(ts_encode_bound){0}, &ids, &count));
    write_list(ids, sizeof *ids, count);
    free(ids);
    return TS_OK;
}

static ts_status answer_all(const ts_tokenizer *tokenizer, ts_buffer *text) {
    for (uint32_t bytes; fread(&bytes, sizeof bytes, 1, stdin) == 1;) {
        TS_TRY(ts_buffer_reserve(text, bytes));
        if (fread(text->data, 1, bytes, stdin) != bytes) {
            return TS_FAIL(TS_INVALID, "the input ends inside a text");
        }
        TS_TRY(answer(tokenizer, text->data, bytes));
    }
    return TS_OK;
}

int main(int argc, char **argv) {
    ts_tokenizer *tokenizer;
    ts_buffer text = {0};
    ts_status status = ts_tokenizer_open(argc > 1 ? argv[1] : ".", &tokenizer);
    if (status == TS_OK) {
        status = answer_all(tokenizer, &text);
    }
    if (status != TS_OK) {
        fprintf(stderr, "%s\n", ts_error_message());
    }
    ts_buffer_free(&text);
    ts_tokenizer_close(tokenizer);
    return status != TS_OK;
}
