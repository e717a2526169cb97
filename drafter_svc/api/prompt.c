#include "drafter_svc/api/prompt.h"

#include "common/rpc/messages/request_check.h"
#include "common/text/commit.h"

#include <string.h>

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
    *out = (ts_prompt){.ids = encoded.ids,
                       .count = encoded.count,
                       .in_reasoning = encoded.in_reasoning,
                       .after_reasoning = encoded.after_reasoning,
                       .next_call_index = encoded.next_call_index};
    return TS_OK;
}

static bool starts_with_token(const ts_tokenizer *tokenizer, ts_rpc_text text, int32_t token) {
    size_t bytes;
    const char *spelling = ts_tokenizer_spelling(tokenizer, token, &bytes);
    return text.bytes >= bytes && memcmp(text.data, spelling, bytes) == 0;
}

static ts_status encode_text(const ts_text_model *model, const ts_prompt_source *source, ts_encode_bound *bound,
                             ts_prompt *out) {
    TS_TRY(require_tokenizer(model));
    ts_rpc_text text = source->text;
    int32_t *ids;
    size_t count;
    TS_TRY(ts_tokenizer_encode_prompt(model->tokenizer, text.data, text.bytes, source->parse_special, bound, &ids,
                                      &count));
    int32_t lead = ts_tokenizer_leading_token(model->tokenizer);
    bool is_added =
        count > 0 && ids[0] == lead && !(source->parse_special && starts_with_token(model->tokenizer, text, lead));
    if (is_added && source->skips_leading_token) {
        memmove(ids, ids + 1, --count * sizeof *ids);
    }
    *out = (ts_prompt){.ids = ids, .count = count, .has_added_lead = is_added && !source->skips_leading_token};
    return TS_OK;
}

static ts_status encode(const ts_text_model *model, const ts_prompt_source *source, ts_encode_bound *bound,
                        ts_prompt *out) {
    *out = (ts_prompt){0};
    if (source->chat != NULL) {
        return encode_chat(model, *source->chat, bound, out);
    }
    if (source->text.data != NULL) {
        return encode_text(model, source, bound, out);
    }
    ts_buffer ids = {0};
    TS_TRY(ts_buffer_append(&ids, source->ids, source->id_count * sizeof *source->ids));
    *out = (ts_prompt){.ids = ids.data, .count = source->id_count};
    return TS_OK;
}

ts_status ts_prompt_encode(const ts_text_model *model, const ts_prompt_source *source, size_t max_tokens,
                           ts_prompt *out) {
    ts_encode_bound bound = {.max_tokens = max_tokens, .is_abandoned = source->has_gone, .context = source->client};
    ts_status status = encode(model, source, &bound, out);
    out->is_cut = bound.exceeded;
    return out->is_cut ? TS_FAIL(TS_INVALID, "the prompt has more than %zu tokens, but the context has room for %d",
                                 max_tokens, model->max_context - 1)
                       : status;
}

ts_status ts_prompt_build(const ts_text_model *model, const ts_prompt_source *source, int context, ts_prompt *out) {
    TS_TRY(ts_prompt_encode(model, source, (size_t)context + COUNTED_EXCESS_TOKENS, out));
    return ts_prompt_check(out->ids, out->count, model->vocabulary, context - 1);
}

ts_reasoning_gate ts_prompt_gate(const ts_tokenizer *tokenizer, bool in_reasoning, bool may_think) {
    int32_t open = may_think ? ts_tokenizer_find_added(tokenizer, TS_THINK_BEGIN, strlen(TS_THINK_BEGIN)) : -1;
    int32_t close = ts_tokenizer_find_added(tokenizer, TS_THINK_END, strlen(TS_THINK_END));
    return (ts_reasoning_gate){close >= 0, in_reasoning, open, close, .call_token = -1};
}
