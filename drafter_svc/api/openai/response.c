#include "drafter_svc/api/openai/response.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

ts_status ts_openai_open(const ts_openai_shape *shape, const ts_text_model *model, const ts_http_request *request,
                         uint64_t id, void **response) {
    ts_openai_response *self = *response = calloc(1, shape->bytes);
    if (self == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    *self = (ts_openai_response){.shape = shape, .model = model, .request = request, .id = id, .created = time(NULL)};
    return TS_OK;
}

void ts_openai_close(void *response) {
    ts_openai_response *self = response;
    if (self != NULL) {
        self->shape->release(self);
        free(self);
    }
}

static bool is_complete(const ts_output_delta *delta) {
    return delta->last && delta->failure == 0;
}

static void put_ids(ts_json_writer *out, const char *key, const ts_buffer *ids) {
    ts_json_put(out, ",\"%s\":[", key);
    for (size_t i = 0; i < ids->bytes / sizeof(int32_t); i++) {
        ts_json_put(out, "%s%d", i > 0 ? "," : "", ((const int32_t *)ids->data)[i]);
    }
    ts_json_put(out, "]");
}

void ts_openai_put_text_member(ts_json_writer *out, const char *key, const ts_buffer *text) {
    ts_json_put_comma(out);
    ts_json_put(out, "\"%s\":", key);
    ts_json_put_text(out, text->data, text->bytes);
}

static const char *finish_reason(const ts_openai_response *response, const ts_output_delta *delta) {
    if (!is_complete(delta)) {
        return "null";
    }
    if (!delta->stopped) {
        return "\"length\"";
    }
    return response->reply != NULL && response->reply->call_count > 0 ? "\"tool_calls\"" : "\"stop\"";
}

static void put_choice(const ts_openai_response *response, const ts_output_delta *delta, ts_json_writer *out) {
    const ts_response_form *form = &response->request->form;
    ts_json_put(out, "{\"index\":0");
    response->shape->put_text(response, delta, out);
    ts_json_put(out, ",\"logprobs\":");
    if (form->has_logprobs) {
        response->shape->put_logprobs(response, delta, out);
    } else {
        ts_json_put(out, "null");
    }
    if (form->has_token_ids) {
        put_ids(out, "token_ids", &delta->tokens);
    }
    ts_json_put(out, ",\"finish_reason\":%s}", finish_reason(response, delta));
}

static void put_usage(const ts_openai_response *response, const ts_output_delta *delta, ts_json_writer *out) {
    size_t prompt_tokens = response->request->generate.token_count;
    ts_json_put(out, ",\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%u,\"total_tokens\":%zu", prompt_tokens,
                delta->completion_tokens, prompt_tokens + delta->completion_tokens);
    ts_json_put(out, ",\"prompt_tokens_details\":{\"cached_tokens\":%u}", delta->cached_tokens);
    if (response->reply != NULL) {
        ts_json_put(out, ",\"completion_tokens_details\":{\"reasoning_tokens\":%d}", response->reply->reasoning_tokens);
    }
    ts_json_put(out, "}");
}

/* Up to the start of the list of choices. */
static void begin_object(ts_openai_response *response, ts_json_writer *out) {
    const ts_response_form *form = &response->request->form;
    const ts_openai_shape *shape = response->shape;
    ts_json_put(out, "%s{\"id\":\"%s-%016" PRIx64 "\",\"object\":\"%s\",\"created\":%lld,\"model\":",
                form->streams ? "data: " : "", shape->id_prefix, response->id,
                form->streams ? shape->chunk_object : shape->object, response->created);
    ts_json_put_string(out, response->model->name);
    if (form->has_token_ids && !response->begun) {
        put_ids(out, "prompt_token_ids", &response->request->prompt);
    }
    ts_json_put(out, ",\"choices\":[");
    response->begun = true;
}

static void end_event(const ts_openai_response *response, ts_json_writer *out) {
    ts_json_put(out, "]%s}\n\n", response->request->form.streams_usage ? ",\"usage\":null" : "");
}

static void put_events(ts_openai_response *response, const ts_output_delta *delta, bool has_text, ts_json_writer *out) {
    const ts_response_form *form = &response->request->form;
    if (response->shape->opening_choice != NULL && !response->begun) {
        begin_object(response, out);
        ts_json_put(out, "%s", response->shape->opening_choice);
        end_event(response, out);
    }
    bool shows_tokens = (form->has_logprobs || form->has_token_ids) && delta->tokens.bytes > 0;
    if (has_text || shows_tokens || is_complete(delta)) {
        begin_object(response, out);
        put_choice(response, delta, out);
        end_event(response, out);
    }
    if (is_complete(delta) && form->streams_usage) {
        begin_object(response, out);
        ts_json_put(out, "]");
        put_usage(response, delta, out);
        ts_json_put(out, "}\n\n");
    }
    if (is_complete(delta)) {
        ts_json_put(out, "data: [DONE]\n\n");
    }
}

void ts_openai_write(void *context, const ts_output_delta *delta, ts_json_writer *out) {
    ts_openai_response *response = context;
    ts_commit_chunk chunk = {.tokens = delta->tokens.data,
                             .token_count = ts_output_delta_count(delta),
                             .text = delta->text.data,
                             .text_bytes = delta->text.bytes};
    bool has_text;
    if (response->shape->digest(response, &chunk, delta->last, &has_text) != TS_OK) {
        out->failed = true;
    } else if (response->request->form.streams) {
        put_events(response, delta, has_text, out);
    } else {
        begin_object(response, out);
        put_choice(response, delta, out);
        ts_json_put(out, "]");
        put_usage(response, delta, out);
        ts_json_put(out, "}");
    }
}
