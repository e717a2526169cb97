#include "drafter_svc/api/fields/prompts.h"

#include "common/base/log.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    MAX_PROMPT_TOKENS =
        1 << 22, /* of all a request's choices, as the scheduler gives each a copy; a score counts as one */
    MAX_COUNTED_TOKENS = 1 << 20,
};

/* Agents match these words to know when to compact a conversation: the first are Anthropic's, and the next OpenAI's. */
static void refuse_as_too_long(ts_request_reader *reader, const ts_prompt *prompt) {
    int context = reader->request->context;
    reader->request->code = "context_length_exceeded";
    ts_reader_note(reader, TS_FAIL(TS_INVALID,
                                   "prompt is too long: this model's maximum context length is %d tokens, and the "
                                   "prompt has %s%zu, which leaves no room for an answer",
                                   context, prompt->is_cut ? "more than " : "",
                                   prompt->is_cut ? (size_t)context : prompt->count));
}

static void build(ts_request_reader *reader, const ts_prompt_source *source, ts_prompt *out) {
    if (reader->api->write == NULL) {
        ts_reader_note(reader, ts_prompt_encode(reader->model, source, MAX_COUNTED_TOKENS, out));
        return;
    }
    ts_reader_note(reader, ts_prompt_build(reader->model, source, reader->request->context, out));
    const ts_http_request *request = reader->request;
    size_t scores =
        request->form.echoes && request->form.has_logprobs ? 1 + request->generate.sampling.top_logprobs : 0;
    reader->prompt_tokens += out->count * (size_t)request->choices_a_prompt * (1 + scores);
    if (out->is_cut || out->count >= (size_t)reader->request->context) {
        refuse_as_too_long(reader, out);
    } else if (reader->prompt_tokens > MAX_PROMPT_TOKENS) {
        ts_reader_refuse(reader, TS_INVALID, "the prompts of all its choices come to more than %d tokens and scores",
                         MAX_PROMPT_TOKENS);
    }
}

void ts_add_prompt(ts_request_reader *reader, ts_prompt_source source) {
    ts_http_request *request = reader->request;
    if (ts_http_request_choices(request) + request->choices_a_prompt > TS_MAX_CHOICES) {
        ts_reader_refuse(reader, TS_INVALID, "the number of prompts times n exceeds the limit of %d", TS_MAX_CHOICES);
    }
    if (!ts_reader_is_sound(reader)) {
        return;
    }
    source.has_gone = reader->input->has_gone;
    source.client = reader->input->client;
    ts_prompt prompt;
    build(reader, &source, &prompt);
    ts_http_prompt kept = {prompt.ids, prompt.count, prompt.has_added_lead};
    ts_reader_keep(reader, &request->prompts, &kept, sizeof kept);
    if (!ts_reader_is_sound(reader)) {
        free(prompt.ids);
    }
    request->generate.is_chat = source.chat != NULL;
    request->generate.in_reasoning = prompt.in_reasoning;
    request->after_reasoning = prompt.after_reasoning;
    request->offer.next_index = prompt.next_call_index;
}

ts_text_reading ts_read_text_reading(ts_request_reader *reader) {
    ts_text_reading reading = {.is_said = ts_reader_value(reader, "parse_special") != NULL};
    reading.parse_special = ts_reader_flag(reader, "parse_special", reader->input->served->parse_special);
    reading.adds_leading_token = ts_reader_flag(reader, "add_special_tokens", true);
    return reading;
}

/* A client that renders its own template gets poor answers and no error, so the operator is told, once. */
static void note_spellings(const ts_tokenizer *tokenizer, ts_rpc_text text) {
    static atomic_bool told;
    if (!told && ts_tokenizer_spells_added(tokenizer, text.data, text.bytes) && !atomic_exchange(&told, true)) {
        ts_log_info("a plain prompt spells a special token, which is read as text; if clients render their own "
                    "templates, serve with --parse-special");
    }
}

void ts_add_text_prompt(ts_request_reader *reader, const json_t *text, ts_text_reading reading) {
    ts_prompt_source source = {.text = {json_string_value(text), json_string_length(text)},
                               .parse_special = reading.parse_special,
                               .skips_leading_token = !reading.adds_leading_token};
    ts_add_prompt(reader, source);
    if (ts_reader_is_sound(reader) && !reading.parse_special && !reading.is_said) {
        note_spellings(reader->model->tokenizer, source.text);
    }
}
