/* Text becomes tokens in four steps: it is cut into slices, added tokens are taken out of each, a pattern splits the
 * rest into pieces, and each piece is merged from its bytes. */
#include "common/text/tokenizer.h"

#include "common/text/bpe.h"
#include "common/text/tiktoken.h"
#include "common/text/utf8.h"

#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* The pattern keeps a way back for each letter of a word, and the longest word has a whole run's letters. */
enum {
    JIT_STACK_START_BYTES = 32 << 10,
    JIT_STACK_MAX_BYTES = 16 << 20,
};

struct ts_tokenizer {
    ts_tokenizer_definition definition;
    pcre2_code *pattern;
    ts_buffer added; /* int32_t, ascending */
};

/* All that one call changes, so that threads can share the tokenizer. */
typedef struct encoder {
    const ts_tokenizer *tokenizer;
    bool parse_special;
    pcre2_match_data *match;
    pcre2_match_context *context;
    pcre2_jit_stack *stack; /* NULL where PCRE2 has no JIT */
    ts_buffer scratch;
    ts_buffer ids;
} encoder;

static ts_status pattern_failure(int code) {
    PCRE2_UCHAR reason[256];
    pcre2_get_error_message(code, reason, sizeof reason);
    return TS_FAIL(TS_INTERNAL, "the tokenizer's pattern failed in PCRE2: %s", (const char *)reason);
}

static ts_status list_added(const ts_vocabulary *vocabulary, ts_buffer *out) {
    for (int32_t id = 0; id < ts_vocabulary_size(vocabulary); id++) {
        ts_token_kind kind = ts_vocabulary_token(vocabulary, id).kind;
        if (kind == TS_TOKEN_ADDED || kind == TS_TOKEN_SPECIAL) {
            TS_TRY(ts_buffer_append(out, &id, sizeof id));
        }
    }
    return TS_OK;
}

static ts_status load(const char *model_path, ts_tokenizer *tokenizer) {
    TS_TRY(ts_tiktoken_read(model_path, &tokenizer->definition));
    TS_TRY(list_added(tokenizer->definition.vocabulary, &tokenizer->added));
    int code = 0;
    PCRE2_SIZE offset = 0;
    tokenizer->pattern = pcre2_compile((PCRE2_SPTR)tokenizer->definition.pattern, PCRE2_ZERO_TERMINATED,
                                       PCRE2_UTF | PCRE2_UCP, &code, &offset, NULL);
    if (tokenizer->pattern == NULL) {
        return pattern_failure(code);
    }
    /* If this fails, PCRE2 interprets the pattern instead. */
    pcre2_jit_compile(tokenizer->pattern, PCRE2_JIT_COMPLETE);
    return TS_OK;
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

void ts_tokenizer_close(ts_tokenizer *tokenizer) {
    if (tokenizer == NULL) {
        return;
    }
    pcre2_code_free(tokenizer->pattern);
    ts_vocabulary_destroy(tokenizer->definition.vocabulary);
    ts_buffer_free(&tokenizer->added);
    free(tokenizer);
}

int ts_tokenizer_size(const ts_tokenizer *tokenizer) {
    return ts_vocabulary_size(tokenizer->definition.vocabulary);
}

int ts_tokenizer_end_tokens(const ts_tokenizer *tokenizer, const int32_t **ids) {
    *ids = tokenizer->definition.end_tokens;
    return tokenizer->definition.end_token_count;
}

const char *ts_tokenizer_piece(const ts_tokenizer *tokenizer, int32_t id, size_t *bytes) {
    ts_token token = ts_vocabulary_token(tokenizer->definition.vocabulary, id);
    *bytes = token.kind == TS_TOKEN_SPECIAL ? 0 : token.bytes;
    return token.text;
}

const char *ts_tokenizer_spelling(const ts_tokenizer *tokenizer, int32_t id, size_t *bytes) {
    ts_token token = ts_vocabulary_token(tokenizer->definition.vocabulary, id);
    *bytes = token.bytes;
    return token.text;
}

int ts_tokenizer_added_tokens(const ts_tokenizer *tokenizer, const int32_t **ids) {
    *ids = tokenizer->added.data;
    return (int)(tokenizer->added.bytes / sizeof **ids);
}

int32_t ts_tokenizer_find_added(const ts_tokenizer *tokenizer, const char *spelling, size_t bytes) {
    return ts_vocabulary_find_added(tokenizer->definition.vocabulary, spelling, bytes);
}

static ts_status encode_ordinary(encoder *state, const char *text, size_t bytes) {
    const PCRE2_SIZE *piece = pcre2_get_ovector_pointer(state->match);
    for (size_t at = 0; at < bytes; at = piece[1]) {
        /* Some alternative matches any character, so the pieces cover the text. */
        int code = pcre2_match(state->tokenizer->pattern, (PCRE2_SPTR)text, bytes, at, PCRE2_NO_UTF_CHECK, state->match,
                               state->context);
        if (code < 0) {
            return pattern_failure(code);
        }
        TS_TRY(ts_bpe_encode(state->tokenizer->definition.vocabulary, text + piece[0], piece[1] - piece[0],
                             &state->scratch, &state->ids));
    }
    return TS_OK;
}

static ts_status encode_slice(encoder *state, const char *text, size_t bytes) {
    const ts_vocabulary *vocabulary = state->tokenizer->definition.vocabulary;
    size_t start = 0;
    for (size_t at = 0; state->parse_special && at < bytes;) {
        int32_t added = ts_vocabulary_match_added(vocabulary, text + at, bytes - at);
        if (added < 0) {
            at++;
            continue;
        }
        TS_TRY(encode_ordinary(state, text + start, at - start));
        TS_TRY(ts_buffer_append(&state->ids, &added, sizeof added));
        at += ts_vocabulary_token(vocabulary, added).bytes;
        start = at;
    }
    return encode_ordinary(state, text + start, bytes - start);
}

/* Python's str.isspace, by which Moonshot measures runs: Unicode's White_Space, and U+001C to U+001F. */
static bool is_space(int32_t code) {
    return (code >= 0x09 && code <= 0x0d) || (code >= 0x1c && code <= 0x20) || code == 0x85 || code == 0xa0 ||
           code == 0x1680 || (code >= 0x2000 && code <= 0x200a) || code == 0x2028 || code == 0x2029 || code == 0x202f ||
           code == 0x205f || code == 0x3000;
}

static ts_status encode_text(encoder *state, const char *text, size_t bytes) {
    const ts_tokenizer_definition *definition = &state->tokenizer->definition;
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

static ts_status prepare(encoder *state) {
    state->match = pcre2_match_data_create(1, NULL);
    state->context = pcre2_match_context_create(NULL);
    if (state->match == NULL || state->context == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for splitting text");
    }
    state->stack = pcre2_jit_stack_create(JIT_STACK_START_BYTES, JIT_STACK_MAX_BYTES, NULL);
    pcre2_jit_stack_assign(state->context, NULL, state->stack);
    return ts_buffer_reserve(&state->ids, 0);
}

ts_status ts_tokenizer_encode(const ts_tokenizer *tokenizer, const char *text, size_t bytes, bool parse_special,
                              int32_t **ids, size_t *count) {
    encoder state = {.tokenizer = tokenizer, .parse_special = parse_special};
    ts_status status = prepare(&state);
    if (status == TS_OK) {
        status = encode_text(&state, text, bytes);
    }
    if (status != TS_OK) {
        ts_buffer_free(&state.ids);
    }
    *ids = state.ids.data;
    *count = state.ids.bytes / sizeof **ids;
    ts_buffer_free(&state.scratch);
    pcre2_jit_stack_free(state.stack);
    pcre2_match_context_free(state.context);
    pcre2_match_data_free(state.match);
    return status;
}
