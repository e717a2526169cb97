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

static position position_at(const ts_output_delta *delta, size_t index) {
    position at = {.token = ((const int32_t *)delta->tokens.data)[index],
                   .logprob = ((const float *)delta->logprobs.data)[index],
                   .top_count = delta->top_tokens.bytes / delta->tokens.bytes};
    if (at.top_count > 0) {
        at.top_tokens = (const int32_t *)delta->top_tokens.data + index * at.top_count;
        at.top_logprobs = (const float *)delta->top_logprobs.data + index * at.top_count;
    }
    return at;
}

/* Nine digits give a float's bits back. */
static void put_logprob(ts_json_writer *out, float logprob) {
    ts_json_put(out, "%.9g", isfinite(logprob) ? (double)logprob : IMPOSSIBLE);
}

/* Different tokens get different names, since a completion's alternatives are keyed by them. */
static void put_token(ts_json_writer *out, const ts_tokenizer *tokenizer, int32_t token) {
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
    put_token(out, tokenizer, token);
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
    ts_json_put(out, "{\"refusal\":null,\"content\":[");
    for (size_t i = 0; i < ts_output_delta_count(delta); i++) {
        position at = position_at(delta, i);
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
    put_token(out, tokenizer, token);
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

void ts_logprobs_put_for_completion(ts_json_writer *out, const ts_tokenizer *tokenizer, const ts_output_delta *delta,
                                    const size_t *offsets) {
    size_t count = ts_output_delta_count(delta);
    ts_json_put(out, "{\"tokens\":[");
    for (size_t i = 0; i < count; i++) {
        ts_json_put_comma(out);
        put_token(out, tokenizer, position_at(delta, i).token);
    }
    ts_json_put(out, "],\"token_logprobs\":[");
    for (size_t i = 0; i < count; i++) {
        ts_json_put_comma(out);
        put_logprob(out, position_at(delta, i).logprob);
    }
    ts_json_put(out, "],\"top_logprobs\":[");
    for (size_t i = 0; i < count; i++) {
        ts_json_put_comma(out);
        put_alternatives(out, tokenizer, position_at(delta, i));
    }
    ts_json_put(out, "],\"text_offset\":[");
    for (size_t i = 0; i < count; i++) {
        ts_json_put(out, "%s%zu", i > 0 ? "," : "", offsets[i]);
    }
    ts_json_put(out, "]}");
}
