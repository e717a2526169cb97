/* The input is a text, a tokenizer_config.json and a tiktoken.model, with SEPARATOR between them. If the last starts
 * with a brace, it is a tokenizer.json. A text alone goes to the demo model's tokenizer. Whatever tokenizer opens must
 * encode exactly the valid texts, and decode them again. */
#include "common/base/buffer.h"
#include "common/formats/file.h"
#include "common/text/commit.h"
#include "common/text/nfc.h"
#include "common/text/utf8.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char SEPARATOR[] = "\n====\n";
static const char FOLDER[] = "input";
/* Opening tiktoken.model, this stands for the lines of the 256 single bytes, which few mutations would leave whole. */
static const char ALL_BYTES = '*';

typedef struct part {
    const char *data;
    size_t bytes;
} part;

/* ASan sees no read past the end of a mapped file. So the linker sends the reader's calls here, and it gets the files
 * of FOLDER in blocks of their exact size. */

static part config_file, tokens_file;

static bool is_json(part tokens) {
    return tokens.bytes > 0 && tokens.data[0] == '{';
}

ts_status __real_ts_file_map(const char *path, ts_mapped_file *out);
void __real_ts_file_unmap(ts_mapped_file *file);
ts_status __wrap_ts_file_map(const char *path, ts_mapped_file *out);
void __wrap_ts_file_unmap(ts_mapped_file *file);
bool __wrap_ts_path_is_present(const char *path);

ts_status __wrap_ts_file_map(const char *path, ts_mapped_file *out) {
    ts_mapped_file real = {0};
    part file = strstr(path, "_config.json") != NULL ? config_file : tokens_file;
    if (strncmp(path, FOLDER, strlen(FOLDER)) != 0) {
        TS_TRY(__real_ts_file_map(path, &real));
        file = (part){real.data, real.bytes};
    }
    *out = (ts_mapped_file){fuzz_copy(file.data, file.bytes), file.bytes};
    __real_ts_file_unmap(&real);
    return TS_OK;
}

void __wrap_ts_file_unmap(ts_mapped_file *file) {
    free((void *)file->data);
    *file = (ts_mapped_file){0};
}

bool __wrap_ts_path_is_present(const char *path) {
    return strstr(path, "tiktoken") == NULL || !is_json(tokens_file);
}

static void append(ts_buffer *out, const void *data, size_t bytes) {
    REQUIRE(ts_buffer_append(out, data, bytes) == TS_OK);
}

static const ts_buffer *single_byte_lines(void) {
    static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    static ts_buffer lines;
    for (int byte = lines.bytes == 0 ? 0 : 256; byte < 256; byte++) {
        char line[16];
        int bytes = snprintf(line, sizeof line, "%c%c== %d\n", DIGITS[byte >> 2], DIGITS[(byte & 3) << 4], byte);
        append(&lines, line, (size_t)bytes);
    }
    return &lines;
}

/* Through the commit routine, as generated text goes, in chunks of a token. */
static void check_decoding(const ts_tokenizer *tokenizer, const int32_t *ids, size_t count, part text) {
    ts_commit *commit;
    ts_commit_rules rules = {.tokenizer = tokenizer, .max_tokens = (int)count + 1, .ignore_end_tokens = true};
    REQUIRE(ts_commit_create(&rules, &commit) == TS_OK);
    size_t at = 0;
    for (size_t i = 0; i < count; i++) {
        REQUIRE(ts_commit_push(commit, ids[i], 0) == TS_OK);
        ts_commit_chunk chunk = ts_commit_drain(commit);
        REQUIRE(chunk.text_bytes <= text.bytes - at && memcmp(chunk.text, text.data + at, chunk.text_bytes) == 0);
        at += chunk.text_bytes;
    }
    REQUIRE(at == text.bytes);
    ts_commit_destroy(commit);
}

/* Special tokens decode to nothing, so each leaves a gap of at least a byte among the other pieces. */
static void check_pieces(const ts_tokenizer *tokenizer, const int32_t *ids, size_t count, part text) {
    const char *at = text.data;
    const char *end = text.data + text.bytes;
    bool in_gap = false;
    for (size_t i = 0; i < count; i++) {
        REQUIRE(ids[i] >= 0 && ids[i] < ts_tokenizer_size(tokenizer) && at < end);
        size_t bytes;
        const char *piece = ts_tokenizer_piece(tokenizer, ids[i], &bytes);
        in_gap = in_gap || bytes == 0;
        const char *found = memmem(at, (size_t)(end - at), piece, bytes);
        REQUIRE(in_gap ? found != NULL : found == at);
        at = found + (bytes > 0 ? bytes : 1);
    }
    REQUIRE(in_gap || at == end);
}

static bool check_round_trips(const ts_tokenizer *tokenizer, part text) {
    bool valid = ts_utf8_valid_bytes(text.data, text.bytes) == text.bytes;
    char *exact = fuzz_copy(text.data, text.bytes);
    for (int parse_special = 0; parse_special <= 1; parse_special++) {
        int32_t *ids;
        size_t count;
        ts_status status = ts_tokenizer_encode(tokenizer, exact, text.bytes, parse_special, &ids, &count);
        REQUIRE(status == (valid ? TS_OK : TS_INVALID));
        if (valid) {
            (parse_special ? check_pieces : check_decoding)(tokenizer, ids, count, text);
        }
        free(ids);
    }
    free(exact);
    return valid;
}

/* Whether the ids decode to the text, less any bytes that have no token. */
static bool decodes_within(const ts_tokenizer *tokenizer, const int32_t *ids, size_t count, part text) {
    size_t at = 0;
    for (size_t i = 0; i < count; i++) {
        size_t bytes;
        const char *piece = ts_tokenizer_piece(tokenizer, ids[i], &bytes);
        REQUIRE(bytes > 0); /* so it is not special */
        for (size_t matched = 0; matched < bytes; at++) {
            if (at == text.bytes) {
                return false;
            }
            matched += text.data[at] == piece[matched];
        }
    }
    return true;
}

static void check_plain_ids(const ts_tokenizer *tokenizer, const int32_t *ids, size_t count, part text) {
    ts_buffer once = {0};
    ts_buffer twice = {0};
    REQUIRE(ts_nfc(text.data, text.bytes, &once) == TS_OK && ts_nfc(once.data, once.bytes, &twice) == TS_OK);
    REQUIRE(once.bytes == twice.bytes && memcmp(once.data, twice.data, once.bytes) == 0);
    REQUIRE(decodes_within(tokenizer, ids, count, text) ||
            decodes_within(tokenizer, ids, count, (part){once.data, once.bytes}));
    ts_buffer_free(&once);
    ts_buffer_free(&twice);
}

/* A tokenizer.json may normalise the text and drop parts of it, and its pattern may run into PCRE2's limits. */
static bool check_lossy_trips(const ts_tokenizer *tokenizer, part text) {
    bool valid = ts_utf8_valid_bytes(text.data, text.bytes) == text.bytes;
    char *exact = fuzz_copy(text.data, text.bytes);
    int32_t *ids;
    size_t count;
    ts_status status = ts_tokenizer_encode(tokenizer, exact, text.bytes, false, &ids, &count);
    REQUIRE(valid ? status == TS_OK || status == TS_INTERNAL : status == TS_INVALID);
    if (status == TS_OK) {
        check_plain_ids(tokenizer, ids, count, text);
    }
    free(ids);
    status = ts_tokenizer_encode_prompt(tokenizer, exact, text.bytes, true, &(ts_encode_bound){0}, &ids, &count);
    int32_t leading = ts_tokenizer_leading_token(tokenizer);
    REQUIRE(status != TS_OK || leading < 0 || (count > 0 && ids[0] == leading));
    for (size_t i = 0; i < count; i++) {
        size_t bytes;
        ts_tokenizer_spelling(tokenizer, ids[i], &bytes);
        REQUIRE(bytes > 0);
    }
    free(ids);
    free(exact);
    return valid;
}

static bool check_files(part config, part tokens, part text) {
    ts_buffer expanded = {0};
    size_t marked = tokens.bytes > 0 && tokens.data[0] == ALL_BYTES;
    append(&expanded, single_byte_lines()->data, marked * single_byte_lines()->bytes);
    append(&expanded, tokens.data + marked, tokens.bytes - marked);
    config_file = config;
    tokens_file = (part){expanded.data, expanded.bytes};
    ts_tokenizer *tokenizer;
    ts_status status = ts_tokenizer_open(FOLDER, &tokenizer);
    ts_buffer_free(&expanded);
    if (status != TS_OK) {
        REQUIRE((status == TS_INVALID || status == (is_json(tokens) ? TS_UNSUPPORTED : TS_MISMATCH)) &&
                tokenizer == NULL);
        REQUIRE(strncmp(ts_error_message(), FOLDER, strlen(FOLDER)) == 0);
        return false;
    }
    const int32_t *ends;
    for (int i = ts_tokenizer_end_tokens(tokenizer, &ends); i-- > 0;) {
        REQUIRE(ends[i] >= 0 && ends[i] < ts_tokenizer_size(tokenizer));
    }
    bool valid = (is_json(tokens) ? check_lossy_trips : check_round_trips)(tokenizer, text);
    ts_tokenizer_close(tokenizer);
    return valid;
}

/* Takes what comes before the next separator, or else all that is left. */
static part take_part(part *rest) {
    const char *separator = memmem(rest->data, rest->bytes, SEPARATOR, strlen(SEPARATOR));
    part taken = {rest->data, separator != NULL ? (size_t)(separator - rest->data) : rest->bytes};
    size_t used = taken.bytes + (separator != NULL ? strlen(SEPARATOR) : 0);
    *rest = (part){rest->data + used, rest->bytes - used};
    return taken;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static ts_tokenizer *demo;
    REQUIRE(demo != NULL || ts_tokenizer_open("refs/demo/target", &demo) == TS_OK);
    part rest = {(const char *)data, size};
    part text = take_part(&rest);
    part config = take_part(&rest);
    fuzz_accepted += text.bytes == size ? check_round_trips(demo, text) : check_files(config, rest, text);
    return 0;
}
