#include "drafter_svc/api/openai/logprobs.h"

#include "common/text/utf8.h"

#include <math.h>

static const double IMPOSSIBLE = -9999; /* OpenAI's, since JSON has no infinity */

/* One position: the token that was chosen, and the most probable ones. */
typedef struct position {
    int32_t token;
    float logprob;
    size_t top_count;
    const int32_t *top_tokens;
    const float *top_logprobs;
} position;

static position position_in(const ts_token_scores *scores, const int32_t *tokens, size_t index) {
    position at = {.token = tokens[index],
                   .logprob = ((const float *)scores->logprobs.data)[index],
                   .top_count = scores->top_logprobs.bytes / scores->logprobs.bytes};
    if (at.top_count > 0) {
        at.top_tokens = (const int32_t *)scores->top_tokens.data + index * at.top_count;
        at.top_logprobs = (const float *)scores->top_logprobs.data + index * at.top_count;
    }
    return at;
}

/* Nine digits give a float's bits back. */
static void put_logprob(ts_json_writer *out, float logprob) {
    ts_json_put(out, "%.9g", isfinite(logprob) ? (double)logprob : IMPOSSIBLE);
}

void ts_openai_put_token(ts_json_writer *out, const ts_tokenizer *tokenizer, int32_t token) {
    size_t bytes = 0;
    const char *spelling = tokenizer != NULL ? ts_tokenizer_spelling(tokenizer, token, &bytes) : NULL;
    if (bytes == 0) {
        ts_json_put(out, "\"token_id:%d\"", token);
    } else if (ts_utf8_valid_bytes(spelling, bytes) == bytes) {
        ts_json_put_text(out, spelling, bytes);
    } else {
        ts_json_put(out, "\"bytes:");
        for (size_t i = 0; i < bytes; i++) {
            ts_json_put(out, "\\\\x%02x", (unsigned char)spelling[i]);
        }
        ts_json_put(out, "\"");
    }
}

/* Leaves the object open. */
static void begin_entry(ts_json_writer *out, const ts_tokenizer *tokenizer, int32_t token, float logprob) {
    ts_json_put_comma(out);
    ts_json_put(out, "{\"token\":");
    ts_openai_put_token(out, tokenizer, token);
    ts_json_put(out, ",\"logprob\":");
    put_logprob(out, logprob);
    ts_json_put(out, ",\"bytes\":[");
    size_t bytes;
    const char *spelling = ts_tokenizer_spelling(tokenizer, token, &bytes);
    for (size_t i = 0; i < bytes; i++) {
        ts_json_put(out, "%s%d", i > 0 ? "," : "", (unsigned char)spelling[i]);
    }
    ts_json_put(out, "]");
}

void ts_logprobs_put_for_chat(ts_json_writer *out, const ts_tokenizer *tokenizer, const ts_output_delta *delta) {
    ts_json_put(out, ",\"logprobs\":{\"refusal\":null,\"content\":[");
    for (size_t i = 0; i < ts_output_delta_count(delta); i++) {
        position at = position_in(&delta->scores, delta->tokens.data, i);
        begin_entry(out, tokenizer, at.token, at.logprob);
        ts_json_put(out, ",\"top_logprobs\":[");
        for (size_t rank = 0; rank < at.top_count; rank++) {
            begin_entry(out, tokenizer, at.top_tokens[rank], at.top_logprobs[rank]);
            ts_json_put(out, "}");
        }
        ts_json_put(out, "]}");
    }
    ts_json_put(out, "]}");
}

static void put_pair(ts_json_writer *out, const ts_tokenizer *tokenizer, int32_t token, float logprob) {
    ts_json_put_comma(out);
    ts_openai_put_token(out, tokenizer, token);
    ts_json_put(out, ":");
    put_logprob(out, logprob);
}

/* The chosen token is always among them. */
static void put_alternatives(ts_json_writer *out, const ts_tokenizer *tokenizer, position at) {
    bool has_chosen = false;
    ts_json_put(out, "{");
    for (size_t rank = 0; rank < at.top_count; rank++) {
        put_pair(out, tokenizer, at.top_tokens[rank], at.top_logprobs[rank]);
        has_chosen = has_chosen || at.top_tokens[rank] == at.token;
    }
    if (!has_chosen) {
        put_pair(out, tokenizer, at.token, at.logprob);
    }
    ts_json_put(out, "}");
}

/* Nothing comes before a prompt's first token, so it has no score. */
static position position_at(const ts_http_prompt *echoed, const ts_output_delta *delta, size_t index) {
    if (index >= echoed->count) {
        return position_in(&delta->scores, delta->tokens.data, index - echoed->count);
    }
    return index > 0 ? position_in(&delta->prompt_scores, echoed->ids + 1, index - 1)
                     : (position){.token = echoed->ids[0]};
}

void ts_logprobs_put_for_completion(ts_json_writer *out, const ts_tokenizer *tokenizer, const ts_http_prompt *echoed,
                                    const ts_output_delta *delta, const size_t *offsets) {
    size_t count = echoed->count + ts_output_delta_count(delta);
    size_t unscored = echoed->count > 0;
    ts_json_put(out, ",\"logprobs\":{\"tokens\":[");
    for (size_t i = 0; i < count; i++) {
        ts_json_put_comma(out);
        ts_openai_put_token(out, tokenizer, position_at(echoed, delta, i).token);
    }
    ts_json_put(out, "],\"token_logprobs\":[%s", unscored ? "null" : "");
    for (size_t i = unscored; i < count; i++) {
        ts_json_put_comma(out);
        put_logprob(out, position_at(echoed, delta, i).logprob);
    }
    ts_json_put(out, "],\"top_logprobs\":[%s", unscored ? "null" : "");
    for (size_t i = unscored; i < count; i++) {
        ts_json_put_comma(out);
        put_alternatives(out, tokenizer, position_at(echoed, delta, i));
    }
    ts_json_put(out, "],\"text_offset\":[");
    for (size_t i = 0; i < count; i++) {
        ts_json_put(out, "%s%zu", i > 0 ? "," : "", offsets[i]);
    }
    ts_json_put(out, "]}");
}
