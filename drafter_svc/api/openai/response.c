#include "drafter_svc/api/openai/response.h"

#include <inttypes.h>

static const char *finish_reason(const ts_http_choice *choice) {
    if (!ts_http_choice_is_complete(choice)) {
        return NULL;
    }
    if (!choice->delta.finish.stopped) {
        return "length";
    }
    return ts_http_choice_has_calls(choice) ? "tool_calls" : "stop";
}

static void put_usage(const ts_http_response *response, ts_json_writer *out) {
    ts_http_usage usage = ts_http_response_usage(response);
    ts_json_put(out, ",\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%zu,\"total_tokens\":%zu",
                usage.prompt_tokens, usage.completion_tokens, usage.prompt_tokens + usage.completion_tokens);
    ts_json_put(out, ",\"prompt_tokens_details\":{\"cached_tokens\":%zu}", usage.cached_tokens);
    if (response->request->generate.is_chat) {
        ts_json_put(out, ",\"completion_tokens_details\":{\"reasoning_tokens\":%zu}", usage.reasoning_tokens);
    }
    ts_json_put(out, "}");
}

static bool has_one_prompt(const ts_http_response *response) {
    return response->choice_count == response->request->choices_a_prompt;
}

static void put_prompt_ids(const ts_http_response *response, int choice, ts_json_writer *out) {
    const ts_http_prompt *prompt = ts_http_request_prompt(response->request, choice);
    if (response->request->form.has_token_ids) {
        ts_json_put_ids_member(out, "prompt_token_ids", prompt->ids, prompt->count);
    }
}

/* Up to the start of the list of choices. */
static void begin_object(const ts_openai_shape *shape, ts_http_response *response, ts_json_writer *out) {
    bool streams = response->request->form.streams;
    ts_json_put(out, "%s{\"id\":\"%s-%016" PRIx64 "\",\"object\":\"%s\",\"created\":%lld", streams ? "data: " : "",
                shape->id_prefix, response->id, streams ? shape->chunk_object : shape->object, response->created);
    ts_json_put_string_member(out, "model", response->request->model_name);
    if (response->events++ == 0 && has_one_prompt(response)) {
        put_prompt_ids(response, 0, out);
    }
    ts_json_put(out, ",\"choices\":[");
}

void ts_openai_begin_choice(const ts_openai_shape *shape, ts_http_response *response, const ts_http_choice *choice,
                            ts_json_writer *out) {
    if (response->request->form.streams || response->events == 0) {
        begin_object(shape, response, out);
    }
    ts_json_put_comma(out);
    ts_json_put(out, "{\"index\":%d", choice->index);
    if (!choice->has_begun && !has_one_prompt(response)) {
        put_prompt_ids(response, choice->index, out);
    }
}

void ts_openai_end_choice(const ts_http_response *response, const ts_http_choice *choice, bool has_delta,
                          ts_json_writer *out) {
    const ts_response_form *form = &response->request->form;
    if (!has_delta || !form->has_logprobs) {
        ts_json_put(out, ",\"logprobs\":null");
    }
    if (has_delta && form->has_token_ids) {
        ts_json_put_ids_member(out, "token_ids", choice->delta.tokens.data, ts_output_delta_count(&choice->delta));
    }
    ts_json_put_string_member(out, "finish_reason", has_delta ? finish_reason(choice) : NULL);
    ts_json_put(out, "}");
    if (!form->streams) {
        return;
    }
    ts_json_put(out, "]");
    if (form->streams_running_usage) {
        put_usage(response, out);
    } else if (form->streams_usage) {
        ts_json_put(out, ",\"usage\":null");
    }
    ts_json_put(out, "}\n\n");
}

bool ts_openai_shows_delta(const ts_http_response *response, const ts_http_choice *choice) {
    const ts_response_form *form = &response->request->form;
    return ts_http_choice_is_complete(choice) ||
           ((form->has_logprobs || form->has_token_ids) && choice->delta.tokens.bytes > 0);
}

void ts_openai_finish(const ts_openai_shape *shape, ts_http_response *response, ts_json_writer *out) {
    const ts_response_form *form = &response->request->form;
    if (form->streams && form->streams_usage) {
        begin_object(shape, response, out);
    }
    if (!form->streams || form->streams_usage) {
        ts_json_put(out, "]");
        put_usage(response, out);
        ts_json_put(out, "}%s", form->streams ? "\n\n" : "");
    }
    if (form->streams) {
        ts_json_put(out, "data: [DONE]\n\n");
    }
}
