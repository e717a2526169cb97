/* The input is a request's body, which every API reads. Each that takes it then answers with the prompt's own tokens.
 */
#include "common/formats/json_text.h"
#include "common/rpc/messages/request_check.h"
#include "common/text/utf8.h"
#include "drafter_svc/api/apis.h"
#include "drafter_svc/api/fields/prompts.h"
#include "kernels/batch.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

enum {
    DEFAULT_SEED = 12345,
    CONTEXT = 1000,
};

/* The input's size chooses between two formats of call. The second's grammar is the one that takes schemas apart. */
static const ts_served_model *demo_model(size_t index) {
    static const char *const FOLDERS[] = {"tests/service/chat", "tests/fuzz/xml_model"};
    static ts_text_model models[2];
    static ts_served_model served[2];
    ts_text_model *model = &models[index];
    if (model->tokenizer == NULL) {
        *model = (ts_text_model){.vocabulary = 4096, .max_context = 2 * CONTEXT};
        REQUIRE(ts_tokenizer_open(index == 0 ? "refs/demo/target" : FOLDERS[index], &model->tokenizer) == TS_OK);
        REQUIRE(ts_chat_open(FOLDERS[index], model->tokenizer, &model->chat) == TS_OK);
        REQUIRE(ts_served_model_open(model, NULL, "demo", &(ts_serving_options){0}, &served[index]) == TS_OK);
    }
    return &served[index];
}

static void check_choice(const ts_text_model *model, const ts_http_request *ask, const ts_generate_request *asked) {
    REQUIRE(ts_prompt_check(asked->token_ids, asked->token_count, model->vocabulary, CONTEXT - 1) == TS_OK);
    REQUIRE(asked->token_count + asked->max_tokens <= CONTEXT);
    REQUIRE(ts_tokens_check("", asked->stop_token_ids, asked->stop_token_count, model->vocabulary) == TS_OK);
    REQUIRE(ts_sampling_check(&asked->sampling, model->vocabulary) == TS_OK);
    REQUIRE(asked->budget < TS_MAX_TREE_NODES);
    for (const ts_rpc_text *stop = asked->stops; stop != NULL && stop < asked->stops + ask->given_stops; stop++) {
        REQUIRE(fuzz_lies_within(stop->data, stop->bytes, ask->stop_text.data, ask->stop_text.bytes));
        REQUIRE(stop->bytes > 0 && ts_utf8_valid_bytes(stop->data, stop->bytes) == stop->bytes);
    }
}

static void check_taken(const ts_text_model *model, const ts_http_request *ask, const json_t *object) {
    int choices = ts_http_request_choices(ask);
    REQUIRE(choices >= 1 && choices <= TS_MAX_CHOICES);
    for (int i = 0; i < choices; i++) {
        ts_generate_request asked = ts_http_request_for_choice(ask, i);
        check_choice(model, ask, &asked);
    }
    const json_t *seed = json_object_get(object, "seed");
    uint64_t first = ts_http_request_for_choice(ask, 0).sampling.seed;
    double number = json_is_number(seed) ? json_number_value(seed) : DEFAULT_SEED;
    REQUIRE(number == (number < 0 ? (double)(int64_t)first : (double)first));
}

/* A completion's alternatives are keyed by their text. That may be a NUL, which JSON allows and Jansson does not, so it
 * is parsed as U+0001. */
static void check_json(const char *text, size_t bytes) {
    char *copy = malloc(bytes + 1);
    REQUIRE(copy != NULL);
    memcpy(copy, text, bytes);
    for (char *at = copy; (at = memmem(at, bytes - (size_t)(at - copy), "\\u0000", 6)) != NULL;) {
        at[5] = '1';
    }
    json_t *object;
    REQUIRE(ts_json_parse_exact(copy, bytes, "", &object) == TS_OK);
    json_decref(object);
    free(copy);
}

static void check_events(const ts_buffer *stream) {
    static const char DATA[] = "data: {";
    const char *end = (const char *)stream->data + stream->bytes;
    REQUIRE(stream->bytes > 2 && memcmp(end - 2, "\n\n", 2) == 0);
    for (const char *line = stream->data, *next; line < end; line = next + 1) {
        next = memchr(line, '\n', (size_t)(end - line));
        if ((size_t)(next - line) > strlen(DATA) && memcmp(line, DATA, strlen(DATA)) == 0) {
            check_json(line + strlen(DATA) - 1, (size_t)(next - line) - strlen(DATA) + 1);
        }
    }
}

static void fill_scores(ts_token_scores *scores, size_t count, size_t top_count) {
    for (size_t i = 0; i < count * (1 + top_count); i++) {
        REQUIRE(ts_buffer_append(i < count ? &scores->logprobs : &scores->top_logprobs, &(float){-1}, sizeof(float)) ==
                TS_OK);
        REQUIRE(i < count ||
                ts_buffer_append(&scores->top_tokens, &(int32_t){(int32_t)i % 256}, sizeof(int32_t)) == TS_OK);
    }
}

static ts_output_delta repeat_prompt(const ts_tokenizer *tokenizer, const ts_generate_request *asked) {
    ts_commit *commit;
    REQUIRE(ts_commit_create(&(ts_commit_rules){tokenizer, (int)asked->token_count}, &commit) == TS_OK);
    for (size_t i = 0; i < asked->token_count; i++) {
        REQUIRE(ts_commit_push(commit, asked->token_ids[i], 0) == TS_OK);
    }
    ts_commit_chunk chunk = ts_commit_drain(commit);
    ts_output_delta delta = {.last = true, .finish = {.stopped = asked->token_count % 2 == 0}};
    REQUIRE(ts_buffer_append(&delta.tokens, chunk.tokens, chunk.token_count * sizeof(int32_t)) == TS_OK);
    REQUIRE(ts_buffer_append(&delta.text, chunk.text, chunk.text_bytes) == TS_OK);
    fill_scores(&delta.scores, chunk.token_count, asked->sampling.top_logprobs);
    fill_scores(&delta.prompt_scores, asked->token_count - 1, asked->sampling.top_logprobs);
    ts_commit_destroy(commit);
    return delta;
}

static void check_response(const ts_http_api *api, const ts_tokenizer *tokenizer, const ts_http_request *ask) {
    ts_http_response *response;
    ts_json_writer out = {0};
    REQUIRE(ts_http_response_create(tokenizer, ask, 1, &response) == TS_OK);
    for (int i = 0; i < response->choice_count; i++) {
        ts_generate_request asked = ts_http_request_for_choice(ask, i);
        REQUIRE(ts_http_choice_take(&response->choices[i], repeat_prompt(tokenizer, &asked)) == TS_OK);
        api->write(response, &response->choices[i], &out);
    }
    api->finish(response, &out);
    REQUIRE(!out.failed);
    if (ask->form.streams) {
        check_events(&out.text);
    } else {
        check_json(out.text.data, out.text.bytes);
    }
    ts_buffer_free(&out.text);
    ts_http_response_destroy(response);
}

/* The text that is found for each member must parse to that member. A key with escapes has other spellings. */
static void check_members(const char *text, size_t size, json_t *object) {
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        size_t bytes;
        const char *found = ts_json_member_text(text, size, key, &bytes);
        REQUIRE(found == NULL || fuzz_lies_within(found, bytes, text, size));
        if (memchr(text, '\\', size) == NULL) {
            REQUIRE(found != NULL);
            json_error_t error;
            json_t *again = json_loadb(found, bytes, JSON_DECODE_ANY, &error);
            REQUIRE(again != NULL ? json_equal(again, value) : json_error_code(&error) == json_error_numeric_overflow);
            json_decref(again);
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *text = (const char *)data;
    json_t *object;
    if (ts_json_parse_exact(text, size, "", &object) == TS_OK) {
        check_members(text, size, object);
    } else {
        ts_client_json_parse_exact(text, size, "", &(ts_json_usage){0}, &object);
    }
    bool taken = false;
    const ts_served_model *model = demo_model(size % 2);
    for (const ts_http_api *const *api = TS_HTTP_APIS; *api != NULL; api++) {
        ts_http_request ask;
        ts_error_set("%s", "");
        ts_status status =
            ts_http_request_read(*api, &(ts_http_input){model, {text, size}, DEFAULT_SEED, CONTEXT}, &ask);
        taken = taken || status == TS_OK;
        if (status == TS_OK && (*api)->write == NULL) {
            check_json(ask.json.text.data, ask.json.text.bytes);
        } else if (status == TS_OK) {
            REQUIRE(ask.generate.grammar_source.bytes == ask.grammar_text.bytes);
            REQUIRE(ts_utf8_valid_bytes(ask.grammar_text.data, ask.grammar_text.bytes) == ask.grammar_text.bytes);
            check_taken(model->text, &ask, object);
            check_response(*api, model->text->tokenizer, &ask);
        } else {
            REQUIRE(status == TS_INVALID || status == TS_UNSUPPORTED || status == TS_NOT_FOUND ||
                    status == TS_EXHAUSTED);
            /* A message may quote the request. */
            REQUIRE(strstr(ts_error_message(), "out of memory") == NULL ||
                    memmem(data, size, "out of memory", 13) != NULL);
            REQUIRE(ts_error_message()[0] != '\0');
            REQUIRE(ts_utf8_valid_bytes(ask.param, strlen(ask.param)) == strlen(ask.param));
        }
        ts_http_request_free(&ask);
    }
    fuzz_accepted += taken;
    json_decref(object);
    return 0;
}
