/* POST /v1/completions: prompts of text or token ids, and their plain continuations. */
#include "common/text/spelling.h"
#include "drafter_svc/api/apis.h"
#include "drafter_svc/api/fields/prompts.h"
#include "drafter_svc/api/fields/unread.h"
#include "drafter_svc/api/openai/errors.h"
#include "drafter_svc/api/openai/logprobs.h"
#include "drafter_svc/api/openai/request.h"
#include "drafter_svc/api/openai/response.h"

enum {
    DEFAULT_MAX_TOKENS = 16 /* as at OpenAI */
};

static const ts_openai_shape SHAPE = {"cmpl", "text_completion", "text_completion"};

static void read_logprobs(ts_request_reader *reader) {
    ts_response_form *form = &reader->request->form;
    const json_t *value = ts_reader_value(reader, "logprobs");
    form->has_logprobs = value != NULL && !json_is_false(value);
    if (form->has_logprobs) {
        ts_openai_read_alternatives(reader, "logprobs");
    }
    form->echoes = ts_reader_flag(reader, "echo", false);
    reader->request->generate.prompt_logprobs = form->echoes && form->has_logprobs;
}

static void add_prompt(ts_request_reader *reader, const json_t *prompt, ts_text_reading reading) {
    if (json_is_string(prompt)) {
        ts_add_text_prompt(reader, prompt, reading);
    } else if (json_is_array(prompt)) {
        ts_buffer ids = {0};
        ts_reader_token_ids(reader, prompt, &ids);
        ts_add_prompt(reader, (ts_prompt_source){.ids = ids.data, .id_count = ids.bytes / sizeof(int32_t)});
        ts_buffer_free(&ids);
    } else {
        ts_reader_refuse(reader, TS_INVALID, "prompt must be a string, a list of token ids, or a list of either");
    }
}

static void read_request(ts_request_reader *reader) {
    ts_constraint constraint = {0};
    ts_openai_read(reader, DEFAULT_MAX_TOKENS, &constraint.format);
    read_logprobs(reader);
    ts_text_reading reading = ts_read_text_reading(reader);
    ts_reader_field(reader, "prompt");
    ts_refuse_unread(reader);
    const json_t *prompt = ts_reader_value(reader, "prompt");
    bool is_list = json_is_string(json_array_get(prompt, 0)) || json_is_array(json_array_get(prompt, 0));
    for (size_t i = 0; i < (is_list ? json_array_size(prompt) : 1) && ts_reader_is_sound(reader); i++) {
        add_prompt(reader, is_list ? json_array_get(prompt, i) : prompt, reading);
    }
    ts_constrain(reader, &constraint);
}

/* A leading token that the client did not write has no text. */
static ts_status echo(const ts_tokenizer *tokenizer, const ts_http_prompt *prompt, ts_http_choice *choice,
                      ts_buffer *text, size_t *offsets) {
    size_t skipped = prompt->has_added_lead;
    for (size_t i = 0; i <= prompt->count; i++) {
        offsets[i] = 0;
    }
    if (tokenizer == NULL || prompt->count == 0) {
        return TS_OK;
    }
    TS_TRY(ts_spell_tokens(tokenizer, prompt->ids + skipped, prompt->count - skipped, text, offsets + skipped));
    choice->characters = offsets[prompt->count];
    return TS_OK;
}

static ts_status find_offsets(ts_http_choice *choice, size_t *offsets) {
    const int32_t *tokens = choice->delta.tokens.data;
    for (size_t i = 0; choice->decoder != NULL && i < ts_output_delta_count(&choice->delta); i++) {
        offsets[i] = choice->characters;
        TS_TRY(ts_commit_push(choice->decoder, tokens[i], 0));
        ts_commit_chunk added = ts_commit_drain(choice->decoder);
        for (size_t at = 0; at < added.text_bytes; at++) {
            choice->characters += ((unsigned char)added.text[at] & 0xc0) != 0x80;
        }
    }
    return TS_OK;
}

/* `text` and `offsets` start empty, and are the caller's to free. */
static ts_status put_choice(ts_http_response *response, ts_http_choice *choice, ts_buffer *text, ts_buffer *offsets,
                            ts_json_writer *out) {
    const ts_response_form *form = &response->request->form;
    const ts_output_delta *delta = &choice->delta;
    bool echoes = form->echoes && !choice->has_begun && delta->failure == 0;
    ts_http_prompt echoed = echoes ? *ts_http_request_prompt(response->request, choice->index) : (ts_http_prompt){0};
    TS_TRY(ts_buffer_reserve(offsets, (echoed.count + 1 + ts_output_delta_count(delta)) * sizeof(size_t)));
    TS_TRY(echo(response->tokenizer, &echoed, choice, text, offsets->data));
    TS_TRY(find_offsets(choice, (size_t *)offsets->data + echoed.count));
    TS_TRY(ts_buffer_append(text, delta->text.data, delta->text.bytes));
    if (text->bytes > 0 || ts_openai_shows_delta(response, choice)) {
        ts_openai_begin_choice(&SHAPE, response, choice, out);
        ts_json_put_text_member(out, "text", text->data, text->bytes);
        if (form->has_logprobs) {
            ts_logprobs_put_for_completion(out, response->tokenizer, &echoed, delta, offsets->data);
        }
        ts_openai_end_choice(response, choice, true, out);
    }
    return TS_OK;
}

static void write_choice(ts_http_response *response, ts_http_choice *choice, ts_json_writer *out) {
    ts_buffer text = {0};
    ts_buffer offsets = {0};
    if (put_choice(response, choice, &text, &offsets, out) != TS_OK) {
        out->failed = true;
    }
    ts_buffer_free(&text);
    ts_buffer_free(&offsets);
}

static void finish(ts_http_response *response, ts_json_writer *out) {
    ts_openai_finish(&SHAPE, response, out);
}

const ts_http_api TS_OPENAI_COMPLETIONS = {"/v1/completions", "a completion", read_request,
                                           write_choice,      finish,         ts_openai_write_error};
