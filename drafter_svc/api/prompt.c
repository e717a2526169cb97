#include "drafter_svc/api/prompt.h"

#include "common/rpc/messages/request_check.h"

static ts_status require_tokenizer(const ts_text_model *model) {
    if (model->tokenizer != NULL) {
        return TS_OK;
    }
    if (model->tokenizer_refusal[0] != '\0') {
        return TS_FAIL(TS_INVALID,
                       "a text prompt needs a tokenizer, and this model's is refused (%.800s); send token ids",
                       model->tokenizer_refusal);
    }
    return TS_FAIL(TS_INVALID,
                   "this model has no tokenizer, which a text prompt needs; send a plain prompt of token ids");
}

ts_status ts_prompt_require_chat(const ts_text_model *model) {
    TS_TRY(require_tokenizer(model));
    if (model->chat == NULL) {
        return TS_FAIL(TS_UNSUPPORTED, "this model has no chat template, so it takes only a plain prompt");
    }
    return TS_OK;
}

static ts_status encode_chat(const ts_text_model *model, const ts_chat_request *chat, ts_prompt *out) {
    TS_TRY(ts_prompt_require_chat(model));
    ts_chat_prompt encoded;
    TS_TRY(ts_chat_encode(model->chat, chat, &encoded));
    *out = (ts_prompt){encoded.ids, encoded.count, encoded.in_reasoning};
    return TS_OK;
}

static ts_status encode_text(const ts_text_model *model, ts_rpc_text text, bool parse_special, ts_prompt *out) {
    TS_TRY(require_tokenizer(model));
    int32_t *ids;
    size_t count;
    TS_TRY(ts_tokenizer_encode_prompt(model->tokenizer, text.data, text.bytes, parse_special, &ids, &count));
    *out = (ts_prompt){.ids = ids, .count = count};
    return TS_OK;
}

ts_status ts_prompt_encode(const ts_text_model *model, const ts_prompt_source *source, ts_prompt *out) {
    *out = (ts_prompt){0};
    if (source->chat != NULL) {
        return encode_chat(model, source->chat, out);
    }
    if (source->text.data != NULL) {
        return encode_text(model, source->text, source->parse_special, out);
    }
    ts_buffer ids = {0};
    TS_TRY(ts_buffer_append(&ids, source->ids, source->id_count * sizeof *source->ids));
    *out = (ts_prompt){.ids = ids.data, .count = source->id_count};
    return TS_OK;
}

ts_status ts_prompt_build(const ts_text_model *model, const ts_prompt_source *source, ts_prompt *out) {
    TS_TRY(ts_prompt_encode(model, source, out));
    return ts_prompt_check(out->ids, out->count, model->vocabulary, model->max_context - 1);
}
