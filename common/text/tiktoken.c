#include "common/text/tiktoken.h"

#include "common/base/buffer.h"
#include "common/base/options.h"
#include "common/formats/file.h"
#include "common/formats/json.h"
#include "common/formats/saved_text.h"

#include <openssl/evp.h>
#include <string.h>

enum {
    RESERVED_IDS = 256, /* follow the ranks */
    SLICE_CHARACTERS = 400000,
    RUN_CHARACTERS = 25000,
};

/* Moonshot's pattern, respelled for PCRE2, which has no class intersection, reads \p{Han} as script extensions, and
 * counts U+180E in \s. */
#define HAN "\\p{sc=Han}"
#define SPACE "\\p{White_Space}"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "(?:(?!" HAN ")[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}])"
#define LOWER "(?:(?!" HAN ")[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}])"
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
// clang-format off
static const char PATTERN[] =
    HAN "+"
    "|" LEAD UPPER "*" LOWER "+" CONTRACTION
    "|" LEAD UPPER "+" LOWER "*" CONTRACTION
    "|\\p{N}{1,3}"
    "| ?[^" SPACE "\\p{L}\\p{N}]+[\\r\\n]*"
    "|" SPACE "*[\\r\\n]+"
    "|" SPACE "+(?!\\P{White_Space})"
    "|" SPACE "+";
// clang-format on

typedef struct line_reader {
    const char *next, *end;
    size_t number; /* of the line given last, from 1 */
} line_reader;

/* Gives the next line that is not blank, without the white space around it. */
static bool next_line(line_reader *lines, const char **line, size_t *bytes) {
    while (lines->next < lines->end) {
        const char *newline = memchr(lines->next, '\n', (size_t)(lines->end - lines->next));
        *line = lines->next;
        *bytes = (size_t)((newline != NULL ? newline : lines->end) - *line);
        lines->next += *bytes + (newline != NULL);
        lines->number++;
        ts_saved_text_trim(line, bytes);
        if (*bytes > 0) {
            return true;
        }
    }
    return false;
}

/* `out` has room for `bytes`. Returns how many it wrote, or 0 if the text is not base64. */
static size_t decode_base64(const char *text, size_t bytes, char *out) {
    if (bytes == 0 || bytes % 4 != 0 || bytes > INT_MAX) {
        return 0;
    }
    /* libcrypto takes '=' anywhere as a digit of zero, and counts the padding's bytes. */
    size_t padding = text[bytes - 1] != '=' ? 0 : text[bytes - 2] != '=' ? 1 : 2;
    int written = EVP_DecodeBlock((unsigned char *)out, (const unsigned char *)text, (int)bytes);
    bool is_base64 = written == (int)(bytes / 4 * 3) && memchr(text, '=', bytes - padding) == NULL;
    return is_base64 ? (size_t)written - padding : 0;
}

/* Each line is a token's bytes in base64, a space, and its rank. */
static ts_status add_ranks(line_reader lines, int ranks, const char *path, ts_buffer *scratch,
                           ts_vocabulary *vocabulary) {
    const char *line;
    size_t bytes;
    while (next_line(&lines, &line, &bytes)) {
        TS_TRY(ts_buffer_reserve(scratch, bytes));
        const char *space = memchr(line, ' ', bytes);
        size_t encoded = space != NULL ? (size_t)(space - line) : 0;
        ts_token token = {
            .text = scratch->data, .bytes = decode_base64(line, encoded, scratch->data), .kind = TS_TOKEN_ORDINARY};
        uint64_t rank = 0;
        if (token.bytes == 0 ||
            !ts_parse_decimal(line + encoded + 1, bytes - encoded - 1, (uint64_t)ranks - 1, &rank)) {
            return TS_FAIL(TS_INVALID, "%s: line %zu is not base64, a space and a rank below %d", path, lines.number,
                           ranks);
        }
        TS_TRY(ts_vocabulary_add(vocabulary, (int32_t)rank, token, path));
    }
    int missing = ts_vocabulary_missing_byte(vocabulary);
    if (missing >= 0) {
        return TS_FAIL(TS_INVALID, "%s: has no token for the byte 0x%02x; it may be truncated", path, missing);
    }
    return TS_OK;
}

static ts_status read_ranks(ts_buffer text, const char *path, ts_vocabulary **out) {
    line_reader lines = {text.data, (const char *)text.data + text.bytes, 0};
    int ranks = 0;
    const char *line;
    size_t bytes;
    for (line_reader counter = lines; next_line(&counter, &line, &bytes);) {
        if (++ranks > TS_MAX_TOKENIZER_IDS) {
            return TS_FAIL(TS_UNSUPPORTED, "%s: has more than %d tokens", path, TS_MAX_TOKENIZER_IDS);
        }
    }
    TS_TRY(ts_vocabulary_create(ranks + RESERVED_IDS, out));
    ts_buffer scratch = {0};
    ts_status status = add_ranks(lines, ranks, path, &scratch, *out);
    ts_buffer_free(&scratch);
    return status;
}

static ts_status add_named_tokens(ts_json_fields config, int ranks, ts_vocabulary *vocabulary) {
    ts_json_fields added = ts_json_child(config, "added_tokens_decoder");
    const char *key;
    json_t *unused;
    json_object_foreach((json_t *)added.object, key, unused) {
        uint64_t id = 0;
        if (!ts_parse_decimal(key, strlen(key), (uint64_t)ranks + RESERVED_IDS - 1, &id) || id < (uint64_t)ranks) {
            return TS_FAIL(TS_MISMATCH,
                           "%s: added token %s is not among the %d ids that follow the %d tokens of tiktoken.model, "
                           "which may be truncated or another model's",
                           config.file, key, RESERVED_IDS, ranks);
        }
        ts_json_fields entry = ts_json_child(added, key);
        const char *content = ts_json_string_or(entry, "content", "");
        ts_token_kind kind = ts_json_bool_or(entry, "special", false) ? TS_TOKEN_SPECIAL : TS_TOKEN_ADDED;
        TS_TRY(*config.status);
        TS_TRY(
            ts_vocabulary_add(vocabulary, (int32_t)id, (ts_token){content, strlen(content), kind, {0}}, config.file));
    }
    return *config.status;
}

/* Moonshot's tokenizer gives a spelling to each reserved id that the config leaves out. */
static ts_status add_unnamed_tokens(int ranks, const char *path, ts_vocabulary *vocabulary) {
    for (int32_t id = ranks; id < ts_vocabulary_size(vocabulary); id++) {
        if (ts_vocabulary_token(vocabulary, id).kind == TS_TOKEN_ABSENT) {
            char text[48];
            size_t bytes = (size_t)snprintf(text, sizeof text, "<|reserved_token_%d|>", id);
            TS_TRY(ts_vocabulary_add(vocabulary, id, (ts_token){text, bytes, TS_TOKEN_SPECIAL, {0}}, path));
        }
    }
    return TS_OK;
}

static ts_status read_config(const json_t *object, const char *path, ts_tokenizer_definition *definition) {
    ts_status status = TS_OK;
    ts_json_fields config = {object, path, &status};
    int ranks = ts_vocabulary_size(definition->bpe.vocabulary);
    TS_TRY(add_named_tokens(config, ranks, definition->bpe.vocabulary));
    TS_TRY(add_unnamed_tokens(ranks, path, definition->bpe.vocabulary));
    ts_definition_read_end_tokens(definition, config);
    return status;
}

static ts_status read_files(const char *ranks_path, const char *config_path, ts_tokenizer_definition *definition) {
    ts_buffer text = {0};
    TS_TRY(ts_saved_text_read(ranks_path, SIZE_MAX, &text));
    ts_status status = read_ranks(text, ranks_path, &definition->bpe.vocabulary);
    ts_buffer_free(&text);
    TS_TRY(status);
    json_t *config;
    TS_TRY(ts_json_load(config_path, &config));
    status = read_config(config, config_path, definition);
    json_decref(config);
    return status;
}

ts_status ts_tiktoken_read(const char *ranks_path, const char *config_path, ts_tokenizer_definition *out) {
    out->bpe.whole_pieces = true;
    out->slice_characters = SLICE_CHARACTERS;
    out->run_characters = RUN_CHARACTERS;
    TS_TRY(ts_splitter_add(out->splitter, PATTERN, ranks_path));
    return read_files(ranks_path, config_path, out);
}
