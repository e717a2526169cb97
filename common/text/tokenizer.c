/* Text becomes tokens in five steps: it is cut into slices, added tokens are taken out of each, the rest is normalised,
 * patterns split it into pieces, and each piece is merged from its bytes. */
#include "common/text/tokenizer.h"

#include "common/formats/file.h"
#include "common/text/added.h"
#include "common/text/nfc.h"
#include "common/text/tiktoken.h"
#include "common/text/tokenizer_json.h"
#include "common/text/utf8.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static const char RANKS_FILE[] = "tiktoken.model";

struct ts_tokenizer {
    ts_tokenizer_definition definition;
};

/* All that one call changes, so that threads can share the tokenizer. */
typedef struct encoder {
    const ts_tokenizer_definition *definition;
    bool parse_special;
    const char *mixed;      /* the whole text, */
    const bool *stays_text; /* and a flag for each of its bytes; both NULL unless the caller gave flags */
    ts_encode_bound *bound;
    ts_splitting *splitting;
    ts_buffer normalised;
    ts_buffer scratch;
    ts_buffer ids;
} encoder;

static bool has_ranks(const char *folder) {
    char path[PATH_MAX];
    return ts_path_join(folder, RANKS_FILE, path) == TS_OK && ts_path_is_present(path);
}

static ts_status load(const char *folder, ts_tokenizer *tokenizer) {
    bool ranks = has_ranks(folder);
    char path[PATH_MAX];
    char config_path[PATH_MAX];
    TS_TRY(ts_path_join(folder, ranks ? RANKS_FILE : "tokenizer.json", path));
    TS_TRY(ts_path_join(folder, "tokenizer_config.json", config_path));
    if (!ts_path_is_present(path)) {
        return TS_FAIL(TS_NOT_FOUND, "%s: has no tokenizer (no tokenizer.json or %s), so it takes only token ids",
                       folder, RANKS_FILE);
    }
    TS_TRY(ts_definition_start(&tokenizer->definition));
    ts_status status = (ranks ? ts_tiktoken_read : ts_tokenizer_json_read)(path, config_path, &tokenizer->definition);
    /* From here on, a missing file means a broken tokenizer, not an absent one. */
    return status == TS_NOT_FOUND ? TS_INVALID : status;
}

ts_status ts_tokenizer_open(const char *model_path, ts_tokenizer **out) {
    *out = NULL;
    ts_tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (tokenizer == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for the tokenizer");
    }
    ts_status status = load(model_path, tokenizer);
    if (status != TS_OK) {
        ts_tokenizer_close(tokenizer);
        return status;
    }
    *out = tokenizer;
    return TS_OK;
}

ts_status ts_tokenizer_open_optional(const char *model_path, ts_tokenizer **out,
                                     char refusal[TS_TOKENIZER_REFUSAL_BYTES]) {
    refusal[0] = '\0';
    ts_status status = ts_tokenizer_open(model_path, out);
    if (status == TS_OK || status == TS_NOT_FOUND) {
        return TS_OK;
    }
    if (status == TS_EXHAUSTED || has_ranks(model_path)) {
        return status;
    }
    snprintf(refusal, TS_TOKENIZER_REFUSAL_BYTES, "%s", ts_error_message());
    return TS_OK;
}

void ts_tokenizer_close(ts_tokenizer *tokenizer) {
    if (tokenizer == NULL) {
        return;
    }
    ts_definition_free(&tokenizer->definition);
    free(tokenizer);
}

int ts_tokenizer_size(const ts_tokenizer *tokenizer) {
    return ts_vocabulary_size(tokenizer->definition.bpe.vocabulary);
}

uint64_t ts_tokenizer_digest(const ts_tokenizer *tokenizer) {
    uint64_t digest = 0;
    for (int32_t id = 0; id < ts_tokenizer_size(tokenizer); id++) {
        ts_token token = ts_vocabulary_token(tokenizer->definition.bpe.vocabulary, id);
        digest = XXH3_64bits_withSeed(token.text, token.bytes, digest);
    }
    return digest;
}

int ts_tokenizer_end_tokens(const ts_tokenizer *tokenizer, const int32_t **ids) {
    *ids = tokenizer->definition.end_tokens;
    return tokenizer->definition.end_token_count;
}

int32_t ts_tokenizer_leading_token(const ts_tokenizer *tokenizer) {
    return tokenizer->definition.leading_token;
}

const char *ts_tokenizer_piece(const ts_tokenizer *tokenizer, int32_t id, size_t *bytes) {
    ts_token token = ts_vocabulary_token(tokenizer->definition.bpe.vocabulary, id);
    *bytes = token.kind == TS_TOKEN_SPECIAL ? 0 : token.bytes;
    return token.text;
}

const char *ts_tokenizer_spelling(const ts_tokenizer *tokenizer, int32_t id, size_t *bytes) {
    ts_token token = ts_vocabulary_token(tokenizer->definition.bpe.vocabulary, id);
    *bytes = token.bytes;
    return token.text;
}

bool ts_tokenizer_spells_added(const ts_tokenizer *tokenizer, const char *text, size_t bytes) {
    ts_added_search search = {.vocabulary = tokenizer->definition.bpe.vocabulary, .text = text, .bytes = bytes};
    return ts_added_next(&search).token >= 0;
}

int32_t ts_tokenizer_find_added(const ts_tokenizer *tokenizer, const char *spelling, size_t bytes) {
    return ts_vocabulary_find_added(tokenizer->definition.bpe.vocabulary, spelling, bytes);
}

static ts_status encode_piece(void *context, const char *piece, size_t bytes) {
    encoder *state = context;
    return ts_bpe_encode(&state->definition->bpe, piece, bytes, state->bound, &state->scratch, &state->ids);
}

static ts_status encode_ordinary(encoder *state, const char *text, size_t bytes) {
    return ts_splitting_run(state->splitting, text, bytes);
}

/* Takes out the added tokens whose flag is `normalized`, if asked to, and passes on the text between them. */
static ts_status encode_added(encoder *state, const char *text, size_t bytes, bool normalized,
                              ts_status (*encode_between)(encoder *, const char *, size_t)) {
    if (!state->parse_special) {
        return encode_between(state, text, bytes);
    }
    ts_added_search search = {
        .vocabulary = state->definition->bpe.vocabulary, .text = text, .bytes = bytes, .normalized = normalized};
    search.stays_text = state->mixed != NULL ? state->stays_text + (text - state->mixed) : NULL;
    for (;;) {
        ts_added_find found = ts_added_next(&search);
        TS_TRY(encode_between(state, found.text, found.bytes));
        if (found.token < 0) {
            return TS_OK;
        }
        TS_TRY(ts_buffer_append(&state->ids, &found.token, sizeof found.token));
        TS_TRY(ts_encode_bound_admit(state->bound, state->ids.bytes / sizeof found.token));
    }
}

static ts_status encode_normalised(encoder *state, const char *text, size_t bytes) {
    if (state->definition->nfc) {
        TS_TRY(ts_nfc(text, bytes, &state->normalised));
        text = state->normalised.data;
        bytes = state->normalised.bytes;
    }
    return state->mixed != NULL ? encode_ordinary(state, text, bytes)
                                : encode_added(state, text, bytes, true, encode_ordinary);
}

/* Normalising moves bytes away from their flags, so a mixed text gives up all its added tokens before that. */
static ts_status encode_mixed(encoder *state, const char *text, size_t bytes) {
    return encode_added(state, text, bytes, true, encode_normalised);
}

static ts_status encode_slice(encoder *state, const char *text, size_t bytes) {
    return encode_added(state, text, bytes, false, state->mixed != NULL ? encode_mixed : encode_normalised);
}

/* Python's str.isspace, by which Moonshot measures runs. */
static bool is_space(int32_t code) {
    return ts_is_white_space(code) || (code >= 0x1c && code <= 0x1f);
}

static ts_status encode_text(encoder *state, const char *text, size_t bytes) {
    const ts_tokenizer_definition *definition = state->definition;
    size_t start = 0;
    size_t run = 0; /* characters so far in this slice's last run */
    bool in_spaces = false;
    for (size_t at = 0, characters = 0; at < bytes; characters++) {
        ts_utf8_character character = ts_utf8_read(text + at, bytes - at);
        if (character.code < 0) {
            return TS_FAIL(TS_INVALID, "the text is not valid UTF-8, at byte %zu", at);
        }
        run = is_space(character.code) == in_spaces ? run + 1 : 1;
        in_spaces = is_space(character.code);
        if (characters % definition->slice_characters == 0 || run > definition->run_characters) {
            TS_TRY(encode_slice(state, text + start, at - start));
            start = at;
            run = 1;
        }
        at += character.bytes;
    }
    return bytes > 0 ? encode_slice(state, text + start, bytes - start) : TS_OK;
}

static ts_status lead_with(ts_buffer *ids, int32_t token) {
    if (token < 0 || (ids->bytes > 0 && *(const int32_t *)ids->data == token)) {
        return TS_OK;
    }
    TS_TRY(ts_buffer_reserve(ids, sizeof token));
    int32_t *first = ids->data;
    memmove(first + 1, first, ids->bytes);
    *first = token;
    ids->bytes += sizeof token;
    return TS_OK;
}

static ts_status encode_after(encoder *state, int32_t leading_token, const char *text, size_t bytes) {
    TS_TRY(ts_splitting_create(state->definition->splitter, encode_piece, state, &state->splitting));
    TS_TRY(ts_buffer_reserve(&state->ids, 0));
    TS_TRY(encode_text(state, text, bytes));
    return lead_with(&state->ids, leading_token);
}

/* Hands over the ids, or none after a failure, and frees the rest. */
static ts_status finish(encoder *state, ts_status status, int32_t **ids, size_t *count) {
    if (status != TS_OK) {
        ts_buffer_free(&state->ids);
    }
    *ids = state->ids.data;
    *count = state->ids.bytes / sizeof **ids;
    ts_buffer_free(&state->scratch);
    ts_buffer_free(&state->normalised);
    ts_splitting_destroy(state->splitting);
    return status;
}

ts_status ts_tokenizer_encode(const ts_tokenizer *tokenizer, const char *text, size_t bytes, bool parse_special,
                              int32_t **ids, size_t *count) {
    encoder state = {
        .definition = &tokenizer->definition, .parse_special = parse_special, .bound = &(ts_encode_bound){0}};
    return finish(&state, encode_after(&state, -1, text, bytes), ids, count);
}

ts_status ts_tokenizer_encode_prompt(const ts_tokenizer *tokenizer, const char *text, size_t bytes, bool parse_special,
                                     ts_encode_bound *bound, int32_t **ids, size_t *count) {
    encoder state = {.definition = &tokenizer->definition, .parse_special = parse_special, .bound = bound};
    return finish(&state, encode_after(&state, ts_tokenizer_leading_token(tokenizer), text, bytes), ids, count);
}

ts_status ts_tokenizer_encode_mixed(const ts_tokenizer *tokenizer, const char *text, size_t bytes,
                                    const bool *stays_text, ts_encode_bound *bound, int32_t **ids, size_t *count) {
    encoder state = {.definition = &tokenizer->definition,
                     .parse_special = true,
                     .mixed = text,
                     .stays_text = stays_text,
                     .bound = bound};
    return finish(&state, encode_after(&state, -1, text, bytes), ids, count);
}
