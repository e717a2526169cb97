/* The tokenizer against tiktoken's ids for the conformance model. */
#include "common/base/buffer.h"
#include "common/text/tokenizer.h"
#include "tests/unit/fixtures.h"

#include <jansson.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    EXIT_SKIP = 77
};

static int open_tokenizer(void **state) {
    return ts_tokenizer_open("kimi-small", (ts_tokenizer **)state) != TS_OK;
}

static int close_tokenizer(void **state) {
    ts_tokenizer_close(*state);
    return 0;
}

static void check_encoding(const ts_tokenizer *tokenizer, const json_t *text, const json_t *expected) {
    int32_t *ids;
    size_t count;
    assert_ok(ts_tokenizer_encode(tokenizer, json_string_value(text), json_string_length(text), false, &ids, &count));
    assert_int_equal(count, json_array_size(expected));
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(ids[i], json_integer_value(json_array_get(expected, i)));
    }
    free(ids);
}

static void check_decoding(const ts_tokenizer *tokenizer, const json_t *ids, const json_t *expected) {
    ts_buffer text = {0};
    for (size_t i = 0; i < json_array_size(ids); i++) {
        size_t bytes;
        const char *piece = ts_tokenizer_piece(tokenizer, (int32_t)json_integer_value(json_array_get(ids, i)), &bytes);
        assert_ok(ts_buffer_append(&text, piece, bytes));
    }
    assert_int_equal(text.bytes, json_string_length(expected));
    assert_memory_equal(text.data, json_string_value(expected), text.bytes);
    ts_buffer_free(&text);
}

static void awkward_strings_match_both_ways(void **state) {
    json_t *cases = json_load_file("tokens.json", JSON_ALLOW_NUL, NULL);
    assert_true(json_array_size(cases) >= 200);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *entry = json_array_get(cases, i);
        check_encoding(*state, json_object_get(entry, "text"), json_object_get(entry, "ids"));
        check_decoding(*state, json_object_get(entry, "ids"), json_object_get(entry, "text"));
    }
    json_decref(cases);
}

static void prompts_and_continuations_match(void **state) {
    json_t *cases = json_load_file("expected.json", JSON_ALLOW_NUL, NULL);
    assert_true(json_array_size(cases) > 0);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *entry = json_array_get(cases, i);
        check_encoding(*state, json_object_get(entry, "prompt"), json_object_get(entry, "prompt_ids"));
        check_decoding(*state, json_object_get(entry, "token_ids"), json_object_get(entry, "text"));
    }
    json_decref(cases);
}

int main(void) {
    const char *shared = getenv("TREESPEC_SHARED_DIR");
    if (shared == NULL || shared[0] == '\0') {
        puts("skipped: TREESPEC_SHARED_DIR is not set");
        return EXIT_SKIP;
    }
    if (chdir(shared) != 0 || chdir("conformance") != 0) {
        perror("TREESPEC_SHARED_DIR/conformance");
        return EXIT_FAILURE;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(awkward_strings_match_both_ways),
        cmocka_unit_test(prompts_and_continuations_match),
    };
    return cmocka_run_group_tests(tests, open_tokenizer, close_tokenizer);
}
