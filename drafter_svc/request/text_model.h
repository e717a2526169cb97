/* The served model as its clients see it: a tokenizer, a chat template and the limits on token ids. It holds no
 * weights. It is read-only once open, so any number of threads may share it. */
#ifndef TS_DRAFTER_SVC_REQUEST_TEXT_MODEL_H
#define TS_DRAFTER_SVC_REQUEST_TEXT_MODEL_H

#include "common/chat/chat.h"
#include "common/decoder/config.h"
#include "common/grammar/grammar.h"
#include "common/rpc/text.h"

typedef struct ts_text_model {
    ts_tokenizer *tokenizer;                            /* NULL if the model takes only token ids */
    char tokenizer_refusal[TS_TOKENIZER_REFUSAL_BYTES]; /* why its tokenizer file is not used; otherwise empty */
    ts_chat *chat;                                      /* NULL if it has no chat template */
    ts_grammar_compiler *grammars;                      /* It has locks of its own. */
    int vocabulary, max_context;
    int end_token_count;
    int32_t end_tokens[TS_MAX_END_TOKENS];
} ts_text_model;

/* Reads the tokenizer and the template of the checkpoint at `path`, whose config is `config`. Close `out` whether or
 * not this succeeds; one that is all zeros may be closed too. */
ts_status ts_text_model_open(const char *path, const ts_target_config *config, ts_text_model *out);
void ts_text_model_close(ts_text_model *model);

/* The tokens of a predicted output, which the caller frees whatever the outcome. A prediction changes only speed, so
 * just its first MiB is read, and a model without a tokenizer gives none. It is not for the scheduler's thread. */
ts_status ts_text_model_encode_prediction(const ts_text_model *model, ts_rpc_text text, int32_t **ids, size_t *count);

#endif
