/* Turns text or a conversation into a prompt's token ids, by chat templating and tokenization. Every API builds its
 * prompts here. A large one takes seconds, so this is for any thread but the scheduler's. */
#ifndef TS_DRAFTER_SVC_API_PROMPT_H
#define TS_DRAFTER_SVC_API_PROMPT_H

#include "common/base/buffer.h"
#include "drafter_svc/request/text_model.h"

enum {
    /* The APIs let only a few requests larger than this be read at once. That leaves the scheduler a core, bounds the
     * memory of their parsed forms, and lets small requests pass them. */
    TS_LARGE_REQUEST_BYTES = 64 << 10
};

/* The prompt is `chat` unless that is NULL, then `text` unless its data is NULL, and otherwise `ids`. */
typedef struct ts_prompt_source {
    const ts_chat_request *chat;
    ts_rpc_text text;
    bool parse_special;       /* Spellings of special tokens in `text` become those tokens. */
    bool skips_leading_token; /* `text` does not get the one that the tokenizer puts first. */
    const int32_t *ids;
    size_t id_count;
    /* Unless it is NULL, tokenizing asks this now and then, and fails with TS_CANCELLED once it says so. */
    bool (*has_gone)(void *client);
    void *client;
} ts_prompt_source;

typedef struct ts_prompt {
    int32_t *ids; /* from malloc */
    size_t count;
    bool is_cut;          /* Tokenizing stopped, as the prompt was sure to exceed the context. It has no ids. */
    bool in_reasoning;    /* The template left a <think> open, so the output starts with reasoning. */
    bool after_reasoning; /* It closed one, so the output starts with the answer. */
    bool has_added_lead;  /* The first id is the tokenizer's leading token, and no part of the text. */
    int next_call_index;  /* as in ts_tool_offer */
} ts_prompt;

/* Fails with TS_INVALID if the model has no tokenizer for the source or a text has more than `max_tokens`, and with
 * TS_UNSUPPORTED if the model has no template. The caller frees out->ids, whatever the outcome. */
ts_status ts_prompt_encode(const ts_text_model *model, const ts_prompt_source *source, size_t max_tokens,
                           ts_prompt *out);

/* The same for a prompt to generate from. It also fails if that is empty, is outside the vocabulary, or leaves no room
 * in `context`, which is at most the model's. */
ts_status ts_prompt_build(const ts_text_model *model, const ts_prompt_source *source, int context, ts_prompt *out);

/* What leaves a chat's reasoning free of a grammar. Without `may_think`, the reply cannot open any of its own. */
ts_reasoning_gate ts_prompt_gate(const ts_tokenizer *tokenizer, bool in_reasoning, bool may_think);

/* Fails as ts_prompt_encode would for any conversation, if the model can take none. */
ts_status ts_prompt_require_chat(const ts_text_model *model);

/* Whether it leaves the context no room for a token. */
static inline bool ts_prompt_is_too_long(const ts_text_model *model, const ts_prompt *prompt) {
    return prompt->is_cut || prompt->count >= (size_t)model->max_context;
}

#endif
