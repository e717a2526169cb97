#include "common/text/tokenizer_json.h"

#include "common/base/options.h"
#include "common/formats/file.h"
#include "common/text/json_steps.h"
#include "common/text/nfc.h"
#include "common/text/utf8.h"
#include "kernels/base/arithmetic.h"

#include <string.h>

enum {
    LAST_ID = TS_MAX_TOKENIZER_IDS - 1
};

typedef struct reader {
    ts_json_fields root, model, vocab;
    ts_json_fields config; /* tokenizer_config.json */
    ts_tokenizer_definition *definition;
    ts_buffer scratch;
} reader;

/* The file spells a printable Latin-1 byte as itself, and the 68 others, in order, from U+0100 on. Gives -1 for a
 * character that spells none. */
static int spelled_byte(int32_t code) {
    if ((code >= 0x21 && code <= 0x7e) || (code >= 0xa1 && code <= 0xff && code != 0xad)) {
        return code;
    }
    if (code >= 0x100 && code <= 0x142) {
        return code <= 0x120 ? code - 0x100 : code - 0x121 + 0x7f;
    }
    return code == 0x143 ? 0xad : -1;
}

/* `out` has room for the spelling. Returns how many bytes it wrote, or 0 if the spelling is not one of bytes. */
static size_t unspell(const char *spelling, size_t length, char *out) {
    size_t written = 0;
    for (size_t at = 0; at < length;) {
        ts_utf8_character character = ts_utf8_read(spelling + at, length - at);
        int byte = spelled_byte(character.code);
        if (byte < 0) {
            return 0;
        }
        out[written++] = (char)byte;
        at += character.bytes;
    }
    return written;
}

static ts_status check_model(ts_json_fields model) {
    /* The oldest files name no type. */
    const char *type =
        ts_json_string_or(model, "type", ts_json_get(model, "merges") != NULL ? "BPE" : "without merges");
    if (strcmp(type, "BPE") != 0) {
        ts_json_refuse(model, TS_UNSUPPORTED, "the model %.80s is not supported, only byte-level BPE", type);
    }
    static const char *const AFFIXES[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < sizeof AFFIXES / sizeof *AFFIXES; i++) {
        if (*ts_json_string_or(model, AFFIXES[i], "") != '\0') {
            ts_json_refuse(model, TS_UNSUPPORTED, "%s is not supported", AFFIXES[i]);
        }
    }
    if (ts_json_number_or(model, "dropout", 0, 1, 0) > 0) {
        ts_json_refuse(model, TS_UNSUPPORTED, "dropout is not supported");
    }
    return *model.status;
}

static ts_json_fields config_tokens(const reader *state) {
    return ts_json_child(state->config, "added_tokens_decoder");
}

static int32_t config_id(const reader *state, const char *key) {
    uint64_t id = 0;
    if (!ts_parse_decimal(key, strlen(key), LAST_ID, &id)) {
        ts_json_refuse(state->config, TS_INVALID, "added token %.80s is not an id up to %d", key, LAST_ID);
        return 0;
    }
    return (int32_t)id;
}

static ts_status create_vocabulary(reader *state) {
    int highest = 0;
    const char *key;
    json_t *unused;
    json_object_foreach((json_t *)state->vocab.object, key, unused) {
        highest = ts_max(highest, ts_json_int(state->vocab, key, 0, LAST_ID));
    }
    const json_t *added = ts_json_list(state->root, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++) {
        highest = ts_max(highest, ts_json_int(ts_json_element(state->root, added, i), "id", 0, LAST_ID));
    }
    json_t *configured = (json_t *)config_tokens(state).object;
    json_object_foreach(configured, key, unused) {
        highest = ts_max(highest, config_id(state, key));
    }
    TS_TRY(*state->root.status);
    return ts_vocabulary_create(highest + 1, &state->definition->bpe.vocabulary);
}

static ts_status add_added_token(reader *state, int32_t id, ts_json_fields entry) {
    const char *content = ts_json_string_or(entry, "content", "");
    bool special = ts_json_bool_or(entry, "special", false);
    ts_token token = {content,
                      strlen(content),
                      special ? TS_TOKEN_SPECIAL : TS_TOKEN_ADDED,
                      {.single_word = ts_json_bool_or(entry, "single_word", false),
                       .lstrip = ts_json_bool_or(entry, "lstrip", false),
                       .rstrip = ts_json_bool_or(entry, "rstrip", false),
                       .normalized = ts_json_bool_or(entry, "normalized", !special)}};
    TS_TRY(*entry.status);
    if (token.flags.normalized && state->definition->nfc) {
        TS_TRY(ts_nfc(content, token.bytes, &state->scratch));
        if (state->scratch.bytes != token.bytes || memcmp(state->scratch.data, content, token.bytes) != 0) {
            return TS_FAIL(TS_UNSUPPORTED, "%s: added token %d is normalized, but not spelled in NFC", entry.file, id);
        }
    }
    return ts_vocabulary_add(state->definition->bpe.vocabulary, id, token, entry.file);
}

static ts_status add_added_tokens(reader *state) {
    const json_t *added = ts_json_list(state->root, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++) {
        ts_json_fields entry = ts_json_element(state->root, added, i);
        TS_TRY(add_added_token(state, ts_json_int(entry, "id", 0, LAST_ID), entry));
    }
    return TS_OK;
}

/* transformers also adds those that only the config has. */
static ts_status add_config_tokens(reader *state) {
    const ts_vocabulary *vocabulary = state->definition->bpe.vocabulary;
    ts_json_fields added = config_tokens(state);
    const char *key;
    json_t *unused;
    json_object_foreach((json_t *)added.object, key, unused) {
        int32_t id = config_id(state, key);
        ts_json_fields entry = ts_json_child(added, key);
        const char *content = ts_json_string_or(entry, "content", "");
        if (ts_vocabulary_token(vocabulary, id).kind == TS_TOKEN_ABSENT &&
            ts_vocabulary_find_added(vocabulary, content, strlen(content)) < 0) {
            TS_TRY(add_added_token(state, id, entry));
        }
    }
    return *added.status;
}

static ts_status add_ordinary_token(reader *state, const char *spelling) {
    ts_vocabulary *vocabulary = state->definition->bpe.vocabulary;
    int32_t id = ts_json_int(state->vocab, spelling, 0, LAST_ID);
    size_t length = strlen(spelling);
    TS_TRY(ts_buffer_reserve(&state->scratch, length));
    ts_token token = {.text = state->scratch.data,
                      .bytes = unspell(spelling, length, state->scratch.data),
                      .kind = TS_TOKEN_ORDINARY};
    if (ts_vocabulary_find_added(vocabulary, spelling, length) == id) {
        /* Many files list an added token here too. Merging must not make a special one out of a user's text. */
        if (token.bytes == length && ts_vocabulary_token(vocabulary, id).kind == TS_TOKEN_ADDED) {
            ts_vocabulary_make_mergeable(vocabulary, id);
        }
        return TS_OK;
    }
    if (token.bytes == 0) {
        return TS_FAIL(TS_UNSUPPORTED, "%s: token %d is not spelled as byte-level BPE spells bytes", state->root.file,
                       id);
    }
    return ts_vocabulary_add(vocabulary, id, token, state->root.file);
}

static ts_status add_ordinary_tokens(reader *state) {
    const char *spelling;
    json_t *unused;
    json_object_foreach((json_t *)state->vocab.object, spelling, unused) {
        TS_TRY(add_ordinary_token(state, spelling));
    }
    /* Either stands in for a byte that has no token, so neither matters if all have one. */
    bool falls_back = ts_json_bool_or(state->model, "byte_fallback", false);
    int missing = ts_vocabulary_missing_byte(state->definition->bpe.vocabulary);
    if (missing >= 0 && (falls_back || ts_json_get(state->model, "unk_token") != NULL)) {
        ts_json_refuse(state->model, TS_UNSUPPORTED, "%s is not supported, and the byte 0x%02x has no token",
                       falls_back ? "byte_fallback" : "unk_token", missing);
    }
    return *state->model.status;
}

/* A merge is saved as ["left", "right"], or as "left right". Puts the two in `joined`, terminated, and sets `cut` to
 * the length of the first; 0 if the merge has neither form. */
static ts_status join_merge(const json_t *merge, ts_buffer *joined, size_t *cut) {
    const char *left = json_string_value(json_is_array(merge) ? json_array_get(merge, 0) : merge);
    const char *right = json_array_size(merge) == 2 ? json_string_value(json_array_get(merge, 1)) : NULL;
    *cut = left != NULL ? strcspn(left, json_is_array(merge) ? "" : " ") : 0;
    if (left != NULL && left[*cut] == ' ') {
        right = left + *cut + 1;
    }
    if (left == NULL || right == NULL) {
        *cut = 0;
        return TS_OK;
    }
    joined->bytes = 0;
    TS_TRY(ts_buffer_append(joined, left, *cut));
    return ts_buffer_append(joined, right, strlen(right) + 1);
}

static int32_t spelled_id(const reader *state, const char *spelling, size_t length) {
    const json_t *id = json_object_getn(state->vocab.object, spelling, length);
    return id != NULL ? (int32_t)json_number_value(id) : -1;
}

static ts_status add_merge(reader *state, const json_t *merge, int32_t rank) {
    size_t cut;
    TS_TRY(join_merge(merge, &state->scratch, &cut));
    if (cut == 0) {
        return TS_FAIL(TS_INVALID, "%s: merge %d is not a pair of tokens", state->root.file, rank + 1);
    }
    const char *joined = state->scratch.data;
    size_t length = state->scratch.bytes - 1;
    int32_t left = spelled_id(state, joined, cut);
    int32_t right = spelled_id(state, joined + cut, length - cut);
    int32_t token = spelled_id(state, joined, length);
    if (left < 0 || right < 0 || token < 0) {
        return TS_FAIL(TS_INVALID, "%s: merge %d joins or makes a token that vocab lacks", state->root.file, rank + 1);
    }
    if (ts_vocabulary_is_mergeable(state->definition->bpe.vocabulary, token)) {
        ts_merges_set(state->definition->bpe.merges, left, right, (ts_merge){rank, token});
    }
    return TS_OK;
}

static ts_status add_merges(reader *state) {
    const json_t *merges = ts_json_list(state->model, "merges");
    state->definition->bpe.whole_pieces = ts_json_bool_or(state->model, "ignore_merges", false);
    TS_TRY(ts_merges_create(json_array_size(merges), &state->definition->bpe.merges));
    for (size_t i = 0; i < json_array_size(merges); i++) {
        TS_TRY(add_merge(state, json_array_get(merges, i), (int32_t)i));
    }
    return *state->model.status;
}

static ts_status choose_leading_token(reader *state) {
    ts_tokenizer_definition *definition = state->definition;
    int32_t id = definition->leading_token;
    if (id >= 0 && ts_vocabulary_token(definition->bpe.vocabulary, id).kind == TS_TOKEN_ABSENT) {
        return TS_FAIL(TS_INVALID, "%s: the post_processor adds token %d, which is not defined", state->root.file, id);
    }
    /* DeepSeek asks for it only in the config. */
    if (id < 0 && ts_json_bool_or(state->config, "add_bos_token", false)) {
        definition->leading_token = ts_definition_named_token(definition, state->config, "bos_token");
    }
    return *state->config.status;
}

static ts_status read_parts(reader *state) {
    state->model = ts_json_child(state->root, "model");
    TS_TRY(check_model(state->model));
    TS_TRY(ts_json_steps_read(state->root, state->definition));
    state->vocab = ts_json_child(state->model, "vocab");
    if (json_object_size(state->vocab.object) == 0) {
        ts_json_refuse(state->model, TS_INVALID, "vocab is missing");
    }
    TS_TRY(create_vocabulary(state));
    TS_TRY(add_added_tokens(state));
    TS_TRY(add_ordinary_tokens(state));
    TS_TRY(add_config_tokens(state));
    TS_TRY(add_merges(state));
    ts_definition_read_end_tokens(state->definition, state->config);
    return choose_leading_token(state);
}

ts_status ts_tokenizer_json_read(const char *path, const char *config_path, ts_tokenizer_definition *out) {
    json_t *root;
    json_t *config = NULL;
    TS_TRY(ts_json_load(path, &root));
    ts_status status = ts_path_is_present(config_path) ? ts_json_load(config_path, &config) : TS_OK;
    if (status == TS_OK) {
        ts_status fields = TS_OK;
        reader state = {.root = {root, path, &fields}, .config = {config, config_path, &fields}, .definition = out};
        status = read_parts(&state);
        ts_buffer_free(&state.scratch);
    }
    json_decref(config);
    json_decref(root);
    return status;
}
