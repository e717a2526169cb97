#include "drafter_svc/request/text_model.h"

#include "common/base/log.h"
#include "common/text/utf8.h"

#include <string.h>

ts_status ts_text_model_open(const char *path, const ts_target_config *config, ts_text_model *out) {
    *out = (ts_text_model){.vocabulary = config->vocabulary,
                           .max_context = config->max_context,
                           .end_token_count = config->end_token_count};
    memcpy(out->end_tokens, config->end_tokens, sizeof out->end_tokens);
    TS_TRY(ts_tokenizer_open_optional(path, &out->tokenizer, out->tokenizer_refusal));
    if (out->tokenizer_refusal[0] != '\0') {
        ts_log_info("%s; so this model takes only token ids", out->tokenizer_refusal);
    }
    TS_TRY(ts_grammar_compiler_create(out->tokenizer, out->vocabulary, out->end_tokens, out->end_token_count,
                                      &out->grammars));
    ts_status opened = out->tokenizer != NULL ? ts_chat_open(path, out->tokenizer, &out->chat) : TS_OK;
    return opened == TS_NOT_FOUND ? TS_OK : opened;
}

void ts_text_model_close(ts_text_model *model) {
    ts_grammar_compiler_destroy(model->grammars);
    ts_chat_close(model->chat);
    ts_tokenizer_close(model->tokenizer);
}

ts_status ts_text_model_encode_prediction(const ts_text_model *model, ts_rpc_text text, int32_t **ids, size_t *count) {
    enum {
        MOST_BYTES = 1 << 20
    };
    *ids = NULL;
    *count = 0;
    if (model->tokenizer == NULL || text.bytes == 0) {
        return TS_OK;
    }
    size_t bytes = text.bytes > MOST_BYTES ? ts_utf8_valid_bytes(text.data, MOST_BYTES) : text.bytes;
    return ts_tokenizer_encode(model->tokenizer, text.data, bytes, false, ids, count);
}
