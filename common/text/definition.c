#include "common/text/definition.h"

#include <string.h>

ts_status ts_definition_start(ts_tokenizer_definition *out) {
    *out = (ts_tokenizer_definition){.slice_characters = SIZE_MAX, .run_characters = SIZE_MAX, .leading_token = -1};
    return ts_splitter_create(&out->splitter);
}

void ts_definition_free(ts_tokenizer_definition *definition) {
    ts_splitter_destroy(definition->splitter);
    ts_merges_destroy(definition->bpe.merges);
    ts_vocabulary_destroy(definition->bpe.vocabulary);
}

static int32_t find_added(const ts_tokenizer_definition *definition, const char *spelling) {
    return ts_vocabulary_find_added(definition->bpe.vocabulary, spelling, strlen(spelling));
}

int32_t ts_definition_named_token(const ts_tokenizer_definition *definition, ts_json_fields config, const char *key) {
    /* transformers saves a token either as its spelling or as an object that holds it. */
    bool wrapped = json_is_object(ts_json_get(config, key));
    return find_added(definition, wrapped ? ts_json_string_or(ts_json_child(config, key), "content", "")
                                          : ts_json_string_or(config, key, ""));
}

static void add_end_token(ts_tokenizer_definition *definition, int32_t id) {
    if (id >= 0 && (definition->end_token_count == 0 || definition->end_tokens[0] != id)) {
        definition->end_tokens[definition->end_token_count++] = id;
    }
}

void ts_definition_read_end_tokens(ts_tokenizer_definition *definition, ts_json_fields config) {
    add_end_token(definition, ts_definition_named_token(definition, config, "eos_token"));
    add_end_token(definition, find_added(definition, "<|im_end|>"));
}
