/* The input is a request's body, which is read both as a completion's and as a chat completion's. */
#include "common/formats/json_text.h"
#include "common/rpc/messages/request_check.h"
#include "common/text/utf8.h"
#include "drafter_svc/api/openai/endpoints.h"
#include "kernels/batch.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

enum {
    DEFAULT_SEED = 12345
};

static const ts_text_model *demo_model(void) {
    static ts_tokenizer *tokenizer;
    static ts_chat *chat;
    static ts_text_model model;
    if (tokenizer == NULL) {
        REQUIRE(ts_tokenizer_open("refs/demo/target", &tokenizer) == TS_OK);
        REQUIRE(ts_chat_open("tests/service/chat", tokenizer, &chat) == TS_OK);
        model = (ts_text_model){"demo", tokenizer, .chat = chat, .vocabulary = 4096, .max_context = 512};
    }
    return &model;
}

static void check_taken(const ts_text_model *model, const ts_http_request *ask, const json_t *object) {
    const ts_generate_request *asked = &ask->generate;
    REQUIRE(ts_prompt_check(asked->token_ids, asked->token_count, model->vocabulary, model->max_context - 1) == TS_OK);
    REQUIRE(ts_tokens_check("", asked->stop_token_ids, asked->stop_token_count, model->vocabulary) == TS_OK);
    REQUIRE(ts_sampling_check(&asked->sampling, model->vocabulary) == TS_OK);
    REQUIRE(asked->budget < TS_MAX_TREE_NODES);
    for (const ts_rpc_text *stop = asked->stops; stop != NULL && stop < asked->stops + asked->stop_count; stop++) {
        REQUIRE(fuzz_lies_within(stop->data, stop->bytes, ask->stop_text.data, ask->stop_text.bytes));
        REQUIRE(stop->bytes > 0 && ts_utf8_valid_bytes(stop->data, stop->bytes) == stop->bytes);
    }
    const json_t *seed = json_object_get(object, "seed");
    double number = json_is_number(seed) ? json_number_value(seed) : DEFAULT_SEED;
    REQUIRE(number == (number < 0 ? (double)(int64_t)asked->sampling.seed : (double)asked->sampling.seed));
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
    }
    bool taken = false;
    for (int is_chat = 0; is_chat < 2; is_chat++) {
        ts_http_request ask;
        ts_error_set("%s", "");
        ts_status status = (is_chat ? TS_OPENAI_CHAT : TS_OPENAI_COMPLETIONS)
                               .parse(demo_model(), (ts_rpc_text){text, size}, DEFAULT_SEED, &ask);
        if (status == TS_OK) {
            check_taken(demo_model(), &ask, object);
            REQUIRE(is_chat || ask.generate.max_tokens > 0);
            taken = true;
        } else {
            REQUIRE(status == TS_INVALID || status == TS_UNSUPPORTED || status == TS_NOT_FOUND);
            REQUIRE(ts_error_message()[0] != '\0');
            REQUIRE(ts_utf8_valid_bytes(ask.param, strlen(ask.param)) == strlen(ask.param));
        }
        ts_http_request_free(&ask);
    }
    fuzz_accepted += taken;
    json_decref(object);
    return 0;
}
