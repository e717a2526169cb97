#include "drafter_svc/api/prompt.h"

#include "common/rpc/messages/request_check.h"

enum {
    /* Tokenizing goes this far past the context, so that a prompt that only just misses learns by how much. */
    COUNTED_EXCESS_TOKENS = 4096
};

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

static ts_status encode_chat(const ts_text_model *model, ts_chat_request chat, ts_encode_bound *bound, ts_prompt *out) {
    TS_TRY(ts_prompt_require_chat(model));
    chat.bound = bound;
    ts_chat_prompt encoded;
    TS_TRY(ts_chat_encode(model->chat, &chat, &encoded));
    *out = (ts_prompt){.ids = encoded.ids, .count = encoded.count, .in_reasoning = encoded.in_reasoning};
    return TS_OK;
}

static ts_status encode_text(const ts_text_model *model, ts_rpc_text text, bool parse_special, ts_encode_bound *bound,
                             ts_prompt *out) {
    TS_TRY(require_tokenizer(model));
    int32_t *ids;
    size_t count;
    TS_TRY(ts_tokenizer_encode_prompt(model->tokenizer, text.data, text.bytes, parse_special, bound, &ids, &count));
    *out = (ts_prompt){.ids = ids, .count = count};
    return TS_OK;
}

static ts_status encode(const ts_text_model *model, const ts_prompt_source *source, ts_encode_bound *bound,
                        ts_prompt *out) {
    *out = (ts_prompt){0};
    if (source->chat != NULL) {
        return encode_chat(model, *source->chat, bound, out);
    }
    if (source->text.data != NULL) {
        return encode_text(model, source->text, source->parse_special, bound, out);
    }
    ts_buffer ids = {0};
    TS_TRY(ts_buffer_append(&ids, source->ids, source->id_count * sizeof *source->ids));
    *out = (ts_prompt){.ids = ids.data, .count = source->id_count};
    return TS_OK;
}

ts_status ts_prompt_encode(const ts_text_model *model, const ts_prompt_source *source, ts_prompt *out) {
    return encode(model, source, &(ts_encode_bound){.is_abandoned = source->has_gone, .context = source->client}, out);
}

ts_status ts_prompt_build(const ts_text_model *model, const ts_prompt_source *source, ts_prompt *out) {
    ts_encode_bound bound = {.max_tokens = (size_t)model->max_context + COUNTED_EXCESS_TOKENS,
                             .is_abandoned = source->has_gone,
                             .context = source->client};
    ts_status status = encode(model, source, &bound, out);
    out->is_cut = bound.exceeded;
    if (out->is_cut) {
        return TS_FAIL(TS_INVALID, "the prompt has more than %zu tokens, but the context has room for %d",
                       bound.max_tokens, model->max_context - 1);
    }
    TS_TRY(status);
    return ts_prompt_check(out->ids, out->count, model->vocabulary, model->max_context - 1);
}
