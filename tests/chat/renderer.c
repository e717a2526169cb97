/* Answers each line of JSON on standard input with one on standard output, for the tests beside it.
 *
 *     {"template", "own", "data"}                 gives {"text", "origins"}, with a d or a t for each byte
 *     {"model", "messages", "tools", "variables"} gives {"text", "ids", "whole_ids", "in_reasoning"}
 *
 * `whole_ids` are those of the text with every spelling parsed. A failure gives {"status", "error"}. */
#include "common/chat/chat.h"
#include "common/jinja/jinja.h"

#include <stdio.h>
#include <stdlib.h>

static ts_status render(const json_t *request, json_t **reply) {
    const json_t *source = json_object_get(request, "template");
    ts_jinja *template;
    TS_TRY(ts_jinja_parse(json_string_value(source), json_string_length(source), &template));
    ts_jinja_input input = {json_object_get(request, "own"), json_object_get(request, "data"), NULL, TS_JINJA_LIMITS};
    if (json_object_get(request, "small_limits") != NULL) {
        input.limits = (ts_jinja_limits){.steps = 100000, .bytes = 4 << 20};
    }
    ts_jinja_output output;
    ts_status status = ts_jinja_render(template, &input, &output);
    ts_jinja_destroy(template);
    TS_TRY(status);
    char *origins = calloc(output.bytes + 1, 1);
    for (size_t i = 0; origins != NULL && i < output.bytes; i++) {
        origins[i] = output.from_data[i] ? 'd' : 't';
    }
    *reply = json_pack("{ss%ss}", "text", output.text, output.bytes, "origins", origins);
    free(origins);
    ts_jinja_output_free(&output);
    return TS_OK;
}

/* Frees the ids. */
static json_t *as_list(int32_t *ids, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(list, json_integer(ids[i]));
    }
    free(ids);
    return list;
}

static ts_status describe(const ts_tokenizer *tokenizer, ts_chat_prompt prompt, json_t **reply) {
    ts_buffer text = {0};
    ts_status status = ts_buffer_reserve(&text, 0);
    for (size_t i = 0; status == TS_OK && i < prompt.count; i++) {
        size_t bytes;
        const char *spelling = ts_tokenizer_spelling(tokenizer, prompt.ids[i], &bytes);
        status = ts_buffer_append(&text, spelling, bytes);
    }
    int32_t *whole = NULL;
    size_t count = 0;
    status = status == TS_OK ? ts_tokenizer_encode(tokenizer, text.data, text.bytes, true, &whole, &count) : status;
    *reply = json_pack("{ss%sososb}", "text", text.data, text.bytes, "ids", as_list(prompt.ids, prompt.count),
                       "whole_ids", as_list(whole, count), "in_reasoning", prompt.in_reasoning);
    ts_buffer_free(&text);
    return status;
}

static ts_status encode(const json_t *request, json_t **reply) {
    const char *model = json_string_value(json_object_get(request, "model"));
    ts_tokenizer *tokenizer;
    TS_TRY(ts_tokenizer_open(model, &tokenizer));
    ts_chat *chat;
    ts_status status = ts_chat_open(model, tokenizer, &chat);
    if (status == TS_OK) {
        ts_chat_request conversation = {json_object_get(request, "messages"), json_object_get(request, "tools"),
                                        json_object_get(request, "variables")};
        ts_chat_prompt prompt;
        status = ts_chat_encode(chat, &conversation, &prompt);
        status = status == TS_OK ? describe(tokenizer, prompt, reply) : status;
    }
    ts_chat_close(chat);
    ts_tokenizer_close(tokenizer);
    return status;
}

static json_t *answer(const json_t *request) {
    json_t *reply = NULL;
    ts_status status = json_object_get(request, "model") != NULL ? encode(request, &reply) : render(request, &reply);
    if (status == TS_OK) {
        return reply;
    }
    json_decref(reply);
    const char *name = status == TS_INVALID       ? "invalid"
                       : status == TS_UNSUPPORTED ? "unsupported"
                       : status == TS_NOT_FOUND   ? "not found"
                                                  : "other";
    return json_pack("{ssss}", "status", name, "error", ts_error_message());
}

int main(void) {
    char *line = NULL;
    size_t capacity = 0;
    bool sound = true;
    while (sound && getline(&line, &capacity, stdin) > 0) {
        json_t *request = json_loads(line, JSON_ALLOW_NUL, NULL);
        json_t *reply = request != NULL ? answer(request) : NULL;
        sound = reply != NULL && json_dumpf(reply, stdout, 0) == 0 && puts("") >= 0 && fflush(stdout) == 0;
        json_decref(reply);
        json_decref(request);
    }
    free(line);
    return sound ? 0 : 1;
}
