#include "drafter_svc/api/openai/response.h"

#include "drafter_svc/api/openai/logprobs.h"

#include <inttypes.h>
#include <time.h>

ts_status ts_http_response_open(ts_http_response *answer, const ts_text_model *model, const ts_http_request *ask,
                                uint64_t id) {
    *answer = (ts_http_response){.model = model, .ask = ask, .id = id, .created = time(NULL)};
    const ts_answer_form *form = &ask->form;
    if (form->is_chat) {
        return ts_reply_create(model->tokenizer, form->in_reasoning, form->finds_calls, &answer->reply);
    }
    return form->has_logprobs ? ts_commit_create_decoder(model->tokenizer, &answer->decoder) : TS_OK;
}

void ts_http_response_close(ts_http_response *answer) {
    ts_reply_destroy(answer->reply);
    ts_commit_destroy(answer->decoder);
    ts_buffer_free(&answer->offsets);
}

static ts_status find_offsets(ts_http_response *answer, const ts_commit_chunk *chunk) {
    answer->offsets.bytes = 0;
    for (size_t i = 0; i < chunk->token_count; i++) {
        TS_TRY(ts_buffer_append(&answer->offsets, &answer->characters, sizeof answer->characters));
        TS_TRY(ts_commit_push(answer->decoder, chunk->tokens[i], 0));
        ts_commit_chunk added = ts_commit_drain(answer->decoder);
        for (size_t at = 0; at < added.text_bytes; at++) {
            answer->characters += ((unsigned char)added.text[at] & 0xc0) != 0x80;
        }
    }
    return TS_OK;
}

static ts_status digest(ts_http_response *answer, const ts_output_delta *news) {
    ts_commit_chunk chunk = {.tokens = news->tokens.data,
                             .token_count = ts_output_delta_count(news),
                             .text = news->text.data,
                             .text_bytes = news->text.bytes};
    if (answer->reply != NULL) {
        ts_reply_clear(answer->reply);
        return ts_reply_push(answer->reply, &chunk, news->last);
    }
    return answer->decoder != NULL ? find_offsets(answer, &chunk) : TS_OK;
}

static bool is_complete(const ts_output_delta *news) {
    return news->last && news->failure == 0;
}

static void put_ids(ts_json_writer *out, const char *key, const ts_buffer *ids) {
    ts_json_put(out, ",\"%s\":[", key);
    for (size_t i = 0; i < ids->bytes / sizeof(int32_t); i++) {
        ts_json_put(out, "%s%d", i > 0 ? "," : "", ((const int32_t *)ids->data)[i]);
    }
    ts_json_put(out, "]");
}

static void put_calls(const ts_http_response *answer, const ts_reply_parts *found, ts_json_writer *out) {
    const ts_tool_call *calls = found->calls.data;
    int count = (int)(found->calls.bytes / sizeof *calls);
    ts_json_put(out, "\"tool_calls\":[");
    for (int i = 0; i < count; i++) {
        int index = found->call_count - count + i;
        ts_json_put_comma(out);
        ts_json_put(out, "{");
        if (answer->ask->form.streams) {
            ts_json_put(out, "\"index\":%d,", index);
        }
        ts_json_put(out, "\"id\":");
        if (calls[i].id != NULL) {
            ts_json_put_string(out, calls[i].id);
        } else {
            ts_json_put(out, "\"call_%016" PRIx64 "_%d\"", answer->id, index);
        }
        ts_json_put(out, ",\"type\":\"function\",\"function\":{\"name\":");
        ts_json_put_string(out, calls[i].name);
        ts_json_put(out, ",\"arguments\":");
        ts_json_put_string(out, calls[i].arguments);
        ts_json_put(out, "}}");
    }
    ts_json_put(out, "]");
}

static void put_text_member(ts_json_writer *out, const char *key, const ts_buffer *text) {
    ts_json_put_comma(out);
    ts_json_put(out, "\"%s\":", key);
    ts_json_put_text(out, text->data, text->bytes);
}

static void put_message(const ts_http_response *answer, ts_json_writer *out) {
    const ts_reply_parts *found = ts_reply_found(answer->reply);
    bool streams = answer->ask->form.streams;
    ts_json_put(out, "%s", streams ? ",\"delta\":{" : ",\"message\":{\"role\":\"assistant\",\"refusal\":null");
    if (found->reasoning.bytes > 0) {
        put_text_member(out, "reasoning_content", &found->reasoning);
    }
    if (found->content.bytes > 0 || (!streams && found->call_count == 0)) {
        put_text_member(out, "content", &found->content);
    } else if (!streams) {
        ts_json_put(out, ",\"content\":null");
    }
    if (found->calls.bytes > 0) {
        ts_json_put_comma(out);
        put_calls(answer, found, out);
    }
    ts_json_put(out, "}");
}

static const char *finish_reason(const ts_http_response *answer, const ts_output_delta *news) {
    if (!is_complete(news)) {
        return "null";
    }
    if (!news->stopped) {
        return "\"length\"";
    }
    return answer->reply != NULL && ts_reply_found(answer->reply)->call_count > 0 ? "\"tool_calls\"" : "\"stop\"";
}

static void put_choice(const ts_http_response *answer, const ts_output_delta *news, ts_json_writer *out) {
    const ts_answer_form *form = &answer->ask->form;
    ts_json_put(out, "{\"index\":0");
    if (form->is_chat) {
        put_message(answer, out);
    } else {
        put_text_member(out, "text", &news->text);
    }
    ts_json_put(out, ",\"logprobs\":");
    if (!form->has_logprobs) {
        ts_json_put(out, "null");
    } else if (form->is_chat) {
        ts_logprobs_put_for_chat(out, answer->model->tokenizer, news);
    } else {
        ts_logprobs_put_for_completion(out, answer->model->tokenizer, news, answer->offsets.data);
    }
    if (form->has_token_ids) {
        put_ids(out, "token_ids", &news->tokens);
    }
    ts_json_put(out, ",\"finish_reason\":%s}", finish_reason(answer, news));
}

static void put_usage(const ts_http_response *answer, const ts_output_delta *news, ts_json_writer *out) {
    size_t prompt_tokens = answer->ask->generate.token_count;
    ts_json_put(out, ",\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%u,\"total_tokens\":%zu", prompt_tokens,
                news->completion_tokens, prompt_tokens + news->completion_tokens);
    ts_json_put(out, ",\"prompt_tokens_details\":{\"cached_tokens\":%u}", news->cached_tokens);
    if (answer->reply != NULL) {
        ts_json_put(out, ",\"completion_tokens_details\":{\"reasoning_tokens\":%d}",
                    ts_reply_found(answer->reply)->reasoning_tokens);
    }
    ts_json_put(out, "}");
}

/* Up to the start of the list of choices. */
static void begin_object(ts_http_response *answer, ts_json_writer *out) {
    const ts_answer_form *form = &answer->ask->form;
    const char *chat_type = form->streams ? "chat.completion.chunk" : "chat.completion";
    ts_json_put(out, "%s{\"id\":\"%s-%016" PRIx64 "\",\"object\":\"%s\",\"created\":%lld,\"model\":",
                form->streams ? "data: " : "", form->is_chat ? "chatcmpl" : "cmpl", answer->id,
                form->is_chat ? chat_type : "text_completion", answer->created);
    ts_json_put_string(out, answer->model->name);
    if (form->has_token_ids && !answer->begun) {
        put_ids(out, "prompt_token_ids", &answer->ask->prompt);
    }
    ts_json_put(out, ",\"choices\":[");
    answer->begun = true;
}

static void end_event(const ts_http_response *answer, ts_json_writer *out) {
    ts_json_put(out, "]%s}\n\n", answer->ask->form.streams_usage ? ",\"usage\":null" : "");
}

static bool has_something_to_say(const ts_http_response *answer, const ts_output_delta *news) {
    const ts_answer_form *form = &answer->ask->form;
    if (is_complete(news) || ((form->has_logprobs || form->has_token_ids) && news->tokens.bytes > 0)) {
        return true;
    }
    const ts_reply_parts *found = form->is_chat ? ts_reply_found(answer->reply) : NULL;
    return (found != NULL ? found->reasoning.bytes + found->content.bytes + found->calls.bytes : news->text.bytes) > 0;
}

static void put_events(ts_http_response *answer, const ts_output_delta *news, ts_json_writer *out) {
    const ts_answer_form *form = &answer->ask->form;
    if (form->is_chat && !answer->begun) {
        begin_object(answer, out);
        ts_json_put(out, "{\"index\":0,\"delta\":{\"role\":\"assistant\",\"content\":\"\"},\"logprobs\":null,"
                         "\"finish_reason\":null}");
        end_event(answer, out);
    }
    if (has_something_to_say(answer, news)) {
        begin_object(answer, out);
        put_choice(answer, news, out);
        end_event(answer, out);
    }
    if (is_complete(news) && form->streams_usage) {
        begin_object(answer, out);
        ts_json_put(out, "]");
        put_usage(answer, news, out);
        ts_json_put(out, "}\n\n");
    }
    if (is_complete(news)) {
        ts_json_put(out, "data: [DONE]\n\n");
    }
}

void ts_http_response_put(ts_http_response *answer, const ts_output_delta *news, ts_json_writer *out) {
    if (digest(answer, news) != TS_OK) {
        out->failed = true;
    } else if (answer->ask->form.streams) {
        put_events(answer, news, out);
    } else {
        begin_object(answer, out);
        put_choice(answer, news, out);
        ts_json_put(out, "]");
        put_usage(answer, news, out);
        ts_json_put(out, "}");
    }
}
