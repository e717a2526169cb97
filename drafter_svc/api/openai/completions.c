/* POST /v1/completions: a prompt of text or token ids, and its plain continuation. */
#include "drafter_svc/api/openai/endpoints.h"
#include "drafter_svc/api/openai/errors.h"
#include "drafter_svc/api/openai/logprobs.h"
#include "drafter_svc/api/openai/request.h"
#include "drafter_svc/api/openai/response.h"

enum {
    DEFAULT_MAX_TOKENS = 16 /* as at OpenAI */
};

static int read_logprobs(ts_request_reader *reader, int most) {
    const json_t *value = ts_reader_value(reader, "logprobs");
    reader->request->form.has_logprobs = value != NULL && !json_is_false(value);
    return reader->request->form.has_logprobs ? ts_reader_whole(reader, "logprobs", 0, most, 0) : 0;
}

static void read_prompt(ts_request_reader *reader) {
    ts_prompt_source source = {.parse_special = ts_reader_flag(reader, "parse_special")};
    ts_reader_field(reader, "prompt");
    ts_reader_refuse_unread(reader, "completion");
    const json_t *prompt = ts_reader_value(reader, "prompt");
    const json_t *first = json_array_get(prompt, 0);
    if (json_is_string(first) || json_is_array(first)) {
        if (json_array_size(prompt) > 1) {
            ts_json_refuse(reader->fields, TS_UNSUPPORTED, "prompt lists several prompts; send one in each request");
            return;
        }
        prompt = first;
    }
    ts_buffer ids = {0};
    if (json_is_array(prompt)) {
        ts_reader_token_ids(reader, prompt, &ids);
        source.ids = ids.data;
        source.id_count = ids.bytes / sizeof *source.ids;
    } else if (json_is_string(prompt)) {
        source.text = (ts_rpc_text){json_string_value(prompt), json_string_length(prompt)};
    } else {
        ts_json_refuse(reader->fields, TS_INVALID, "prompt must be a string or a list of token ids");
    }
    ts_openai_build_prompt(reader, &source);
    ts_buffer_free(&ids);
}

static ts_status parse(const ts_text_model *model, ts_rpc_text body, uint64_t default_seed, ts_http_request *out) {
    static const ts_openai_fields FIELDS = {DEFAULT_MAX_TOKENS, read_logprobs, read_prompt};
    return ts_openai_parse(&FIELDS, model, body, default_seed, out);
}

/* Its own members serve the log-probabilities, which say where each token's text starts. */
typedef struct completion_response {
    ts_openai_response base;
    ts_commit *decoder;
    size_t characters; /* so far */
    ts_buffer offsets; /* size_t: one for each token of the latest delta */
} completion_response;

static void release(ts_openai_response *response) {
    completion_response *self = (completion_response *)response;
    ts_commit_destroy(self->decoder);
    ts_buffer_free(&self->offsets);
}

static ts_status find_offsets(completion_response *self, const ts_commit_chunk *chunk) {
    self->offsets.bytes = 0;
    for (size_t i = 0; i < chunk->token_count; i++) {
        TS_TRY(ts_buffer_append(&self->offsets, &self->characters, sizeof self->characters));
        TS_TRY(ts_commit_push(self->decoder, chunk->tokens[i], 0));
        ts_commit_chunk added = ts_commit_drain(self->decoder);
        for (size_t at = 0; at < added.text_bytes; at++) {
            self->characters += ((unsigned char)added.text[at] & 0xc0) != 0x80;
        }
    }
    return TS_OK;
}

static ts_status digest(ts_openai_response *response, const ts_commit_chunk *chunk, bool last, bool *has_text) {
    (void)last;
    *has_text = chunk->text_bytes > 0;
    return response->request->form.has_logprobs ? find_offsets((completion_response *)response, chunk) : TS_OK;
}

static void put_text(const ts_openai_response *response, const ts_output_delta *delta, ts_json_writer *out) {
    (void)response;
    ts_openai_put_text_member(out, "text", &delta->text);
}

static void put_logprobs(const ts_openai_response *response, const ts_output_delta *delta, ts_json_writer *out) {
    const completion_response *self = (const completion_response *)response;
    ts_logprobs_put_for_completion(out, response->model->tokenizer, delta, self->offsets.data);
}

static const ts_openai_shape SHAPE = {.id_prefix = "cmpl",
                                      .object = "text_completion",
                                      .chunk_object = "text_completion",
                                      .bytes = sizeof(completion_response),
                                      .release = release,
                                      .digest = digest,
                                      .put_text = put_text,
                                      .put_logprobs = put_logprobs};

static ts_status open_response(const ts_text_model *model, const ts_http_request *request, uint64_t id,
                               void **response) {
    TS_TRY(ts_openai_open(&SHAPE, model, request, id, response));
    completion_response *self = *response;
    return request->form.has_logprobs ? ts_commit_create_decoder(model->tokenizer, &self->decoder) : TS_OK;
}

const ts_http_api TS_OPENAI_COMPLETIONS = {"/v1/completions", parse,           open_response,
                                           ts_openai_close,   ts_openai_write, ts_openai_write_error};
