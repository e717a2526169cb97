/* The tokenizer, on small vocabularies whose right answers can be worked out by hand. */
#include "common/base/buffer.h"
#include "common/text/tokenizer.h"
#include "tests/unit/fixtures.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OPEN(...) open_with((const char *[]){__VA_ARGS__}, COUNT(((const char *[]){__VA_ARGS__})), "{}")
#define assert_ids(tokenizer, text, special, ...)                                                                      \
    check_ids(tokenizer, text, sizeof(text) - 1, special, (int32_t[]){__VA_ARGS__}, COUNT(((int32_t[]){__VA_ARGS__})))

static const char CONFIG[] = "{\"added_tokens_decoder\": {"
                             "\"257\": {\"content\": \"[EOS]\", \"special\": true},"
                             "\"258\": {\"content\": \"<|im_end|>\", \"special\": true},"
                             "\"260\": {\"content\": \"<t>\", \"special\": false},"
                             "\"261\": {\"content\": \"<t>>\"}},"
                             "\"eos_token\": {\"content\": \"[EOS]\"},"
                             "\"model_max_length\": 1000000000000000019884624838656}";
static const char *const ONE_MERGE[] = {"ab"};

static ts_tokenizer *open_with(const char *const *merged, size_t count, const char *config) {
    write_ranks(merged, count, "\n");
    write_text("tokenizer_config.json", config);
    ts_tokenizer *tokenizer;
    assert_ok(ts_tokenizer_open(".", &tokenizer));
    return tokenizer;
}

static void check_ids(const ts_tokenizer *tokenizer, const char *text, size_t bytes, bool special,
                      const int32_t *expected, size_t expected_count) {
    int32_t *ids;
    size_t count;
    assert_ok(ts_tokenizer_encode(tokenizer, text, bytes, special, &ids, &count));
    assert_int_equal(count, expected_count);
    assert_memory_equal(ids, expected, count * sizeof *ids);
    free(ids);
}

static void the_lowest_rank_merges_first_and_the_leftmost_on_ties(void **state) {
    (void)state;
    ts_tokenizer *tokenizer = OPEN("bc", "ab", "aa", "bcd", "xyz");
    assert_ids(tokenizer, "abc", false, 'a', 256);
    assert_ids(tokenizer, "abcd", false, 'a', 259);
    assert_ids(tokenizer, "aaa", false, 258, 'a');
    assert_ids(tokenizer, "aaab", false, 258, 257);
    /* No merge leads to "xyz", so it is found only as a whole piece. */
    assert_ids(tokenizer, "xyz", false, 260);
    assert_ids(tokenizer, "xyzz", false, 'x', 'y', 'z', 'z');
    assert_ids(tokenizer, "a\0b", false, 'a', 0, 'b');
    check_ids(tokenizer, NULL, 0, false, NULL, 0);
    ts_tokenizer_close(tokenizer);
}

static void text_splits_where_kimis_pattern_says(void **state) {
    (void)state;
    /* The vocabulary has the expected pieces whole, but not their parts, so a wrong split falls apart into bytes. */
    static const char *const pieces[] = {
        "HTMLParser", "Class", " DON'T", " it's",    "123", "456",     "你好", "。hello",       "こんにちは",
        "世界",       "   ",   " x",     " ...\n\n", "end", " \t\r\n", "777",  "\u180e\u180e!", "\u3000\u3000",
    };
    ts_tokenizer *tokenizer = open_with(pieces, COUNT(pieces), "{}");
    assert_ids(tokenizer, "HTMLParserClass DON'T it's123456你好。hello", false, 256, 257, 258, 259, 260, 261, 262, 263);
    assert_ids(tokenizer, "こんにちは世界    x ...\n\nend \t\r\n777\u180e\u180e!\u3000\u3000", false, 264, 265, 266,
               267, 268, 269, 270, 271, 272, 273);
    ts_tokenizer_close(tokenizer);
}

static void added_tokens_stay_text_unless_asked_for(void **state) {
    (void)state;
    ts_tokenizer *tokenizer = open_with(ONE_MERGE, 1, CONFIG);
    assert_ids(tokenizer, "a[EOS]", false, 'a', '[', 'E', 'O', 'S', ']');
    assert_ids(tokenizer, "a[EOS]b<<t><t>>ab<t", true, 'a', 257, 'b', '<', 260, 261, 256, '<', 't');
    assert_ids(tokenizer, "<|reserved_token_259|>", true, 259);
    assert_int_equal(ts_tokenizer_size(tokenizer), 262);
    const int32_t *ends;
    assert_int_equal(ts_tokenizer_end_tokens(tokenizer, &ends), 2);
    assert_true(ends[0] == 257 && ends[1] == 258);
    ts_tokenizer_close(tokenizer);

    tokenizer = open_with(ONE_MERGE, 1,
                          "{\"added_tokens_decoder\": {\"300\": {\"content\": \"<|im_end|>\"}},"
                          "\"eos_token\": \"<|im_end|>\"}");
    assert_int_equal(ts_tokenizer_end_tokens(tokenizer, &ends), 1);
    assert_int_equal(ends[0], 300);
    ts_tokenizer_close(tokenizer);
}

static void only_special_and_unnamed_ids_add_no_text(void **state) {
    (void)state;
    ts_tokenizer *tokenizer = open_with(ONE_MERGE, 1, CONFIG);
    static const struct {
        int32_t id;
        const char *text;
    } cases[] = {{'a', "a"}, {0xff, "\xff"}, {256, "ab"}, {260, "<t>"},   {257, ""},
                 {259, ""},  {262, ""},      {-1, ""},    {INT32_MAX, ""}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        size_t bytes;
        const char *piece = ts_tokenizer_piece(tokenizer, cases[i].id, &bytes);
        assert_int_equal(bytes, strlen(cases[i].text));
        assert_memory_equal(piece, cases[i].text, bytes);
    }
    ts_tokenizer_close(tokenizer);
}

/* Encodes `head`, `repeats` of `unit` and `tail`, and gives how many tokens came and the last one. */
static size_t encode_long(const ts_tokenizer *tokenizer, const char *head, const char *unit, int repeats,
                          const char *tail, int32_t *last) {
    ts_buffer text = {0};
    assert_ok(ts_buffer_append(&text, head, strlen(head)));
    for (int i = 0; i < repeats; i++) {
        assert_ok(ts_buffer_append(&text, unit, strlen(unit)));
    }
    assert_ok(ts_buffer_append(&text, tail, strlen(tail)));
    int32_t *ids;
    size_t count;
    assert_ok(ts_tokenizer_encode(tokenizer, text.data, text.bytes, false, &ids, &count));
    *last = ids[count - 1];
    free(ids);
    ts_buffer_free(&text);
    return count;
}

static void long_runs_and_long_texts_are_cut(void **state) {
    (void)state;
    ts_tokenizer *tokenizer = OPEN("ab", "é", " \n");
    int32_t last;
    /* The last two characters merge unless a cut falls between them. Lengths count characters, not bytes. */
    assert_int_equal(encode_long(tokenizer, "x ", "é", 24998, "ab", &last), 25001);
    assert_int_equal(last, 256);
    assert_int_equal(encode_long(tokenizer, "x ", "é", 24999, "ab", &last), 25003);
    assert_int_equal(encode_long(tokenizer, "", "X", 49999, "ab", &last), 50001);
    assert_int_equal(encode_long(tokenizer, "x", " ", 24999, "\n", &last), 25000);
    assert_int_equal(encode_long(tokenizer, "x", " ", 25000, "\n", &last), 25002);
    assert_int_equal(encode_long(tokenizer, "", "é ", 199999, "ab", &last), 399999);
    assert_int_equal(encode_long(tokenizer, " ", "é ", 199999, "ab", &last), 400001);
    /* U+001C is a space to the cuts but not to the pattern, so this is one piece of 400,000 bytes. */
    assert_int_equal(encode_long(tokenizer, "", "!\x1c", 200000, "", &last), 400000);
    assert_int_equal(encode_long(tokenizer, "", "ab", 500000, "", &last), 500000);
    ts_tokenizer_close(tokenizer);
}

static void invalid_utf8_is_refused_with_its_place(void **state) {
    (void)state;
    ts_tokenizer *tokenizer = OPEN("ab");
    static const char *const texts[] = {"ab\xff", "ab\xe4\xbd", "ab\xc0\x80", "ab\xed\xa0\x80", "ab\xf4\x90\x80\x80"};
    for (size_t i = 0; i < COUNT(texts); i++) {
        int32_t *ids;
        size_t count;
        assert_fails(ts_tokenizer_encode(tokenizer, texts[i], strlen(texts[i]), false, &ids, &count), TS_INVALID,
                     "UTF-8", "byte 2");
        assert_null(ids);
    }
    ts_tokenizer_close(tokenizer);
}

static void windows_line_ends_and_blank_lines_are_fine(void **state) {
    (void)state;
    write_ranks(ONE_MERGE, 1, " \r\n\t\r\n");
    write_text("tokenizer_config.json", CONFIG);
    ts_tokenizer *tokenizer;
    assert_ok(ts_tokenizer_open(".", &tokenizer));
    assert_ids(tokenizer, "ab[EOS]", true, 256, 257);
    ts_tokenizer_close(tokenizer);
}

static void only_a_model_without_ranks_has_no_tokenizer(void **state) {
    (void)state;
    ts_tokenizer *tokenizer;
    assert_fails(ts_tokenizer_open(".", &tokenizer), TS_NOT_FOUND, "no tokenizer");
    write_text("model.kdtr", "KDTR");
    assert_fails(ts_tokenizer_open("model.kdtr", &tokenizer), TS_NOT_FOUND, "model.kdtr", "no tokenizer");
    assert_int_equal(symlink("target", "tiktoken.model"), 0);
    assert_fails(ts_tokenizer_open(".", &tokenizer), TS_INVALID, "tiktoken.model: No such file");
    write_ranks(ONE_MERGE, 1, "\n");
    assert_fails(ts_tokenizer_open(".", &tokenizer), TS_INVALID, "tokenizer_config.json: No such file");
}

static void broken_files_are_named_with_the_cause(void **state) {
    (void)state;
    ts_tokenizer *tokenizer;
    static const char *const last_lines[][2] = {
        {"YWI=", "line 257"},     {"YWI= ", "line 257"},     {"YW!= 256", "line 257"},  {"YWI 256", "line 257"},
        {"==== 256", "line 257"}, {"YWI= 257", "below 257"}, {"YWI= 25", "used twice"}, {"YQ== 256", "same bytes"},
    };
    for (size_t i = 0; i < COUNT(last_lines); i++) {
        write_ranks(NULL, 0, "\n");
        FILE *file = fopen("tiktoken.model", "a");
        fputs(last_lines[i][0], file);
        fclose(file);
        assert_fails(ts_tokenizer_open(".", &tokenizer), TS_INVALID, "tiktoken.model: ", last_lines[i][1]);
    }
    write_text("tiktoken.model", "");
    assert_fails(ts_tokenizer_open(".", &tokenizer), TS_INVALID, "tiktoken.model: ", "byte 0x00");

    write_ranks(NULL, 0, "\n");
    static const struct {
        const char *text, *cause;
        ts_status status;
    } configs[] = {
        {"{\"added_tokens_decoder\": {\"512\": {\"content\": \"x\"}}}", "truncated", TS_MISMATCH},
        {"{\"added_tokens_decoder\": {\"255\": {\"content\": \"x\"}}}", "255", TS_MISMATCH},
        {"{\"added_tokens_decoder\": {\"256\": {}}}", "is empty", TS_INVALID},
        {"{\"added_tokens_decoder\": {\"256\": \"x\"}}", "an object", TS_INVALID},
        {"{\"added_tokens_decoder\": []}", "added_tokens_decoder", TS_INVALID},
        {"{\"eos_token\": 2}", "eos_token", TS_INVALID},
    };
    for (size_t i = 0; i < COUNT(configs); i++) {
        write_text("tokenizer_config.json", configs[i].text);
        assert_fails(ts_tokenizer_open(".", &tokenizer), configs[i].status, "tokenizer_config.json", configs[i].cause);
    }
}

static bool gives_up_on_the_third_ask(void *asks) {
    return ++*(int *)asks == 3;
}

static ts_status encode_within(const ts_tokenizer *tokenizer, const char *text, size_t bytes, ts_encode_bound *bound,
                               size_t *count) {
    int32_t *ids;
    ts_status status = ts_tokenizer_encode_prompt(tokenizer, text, bytes, true, bound, &ids, count);
    free(ids);
    return status;
}

static void a_bound_stops_only_a_text_that_passes_it_or_is_abandoned(void **state) {
    (void)state;
    ts_tokenizer *tokenizer = OPEN("aa", "aaaa");
    static char text[1 << 20];
    memset(text, 'a', sizeof text);
    size_t count;
    assert_ok(encode_within(tokenizer, text, 4000, &(ts_encode_bound){.max_tokens = 1000}, &count));
    assert_int_equal(count, 1000);
    ts_encode_bound bound = {.max_tokens = 999};
    assert_fails(encode_within(tokenizer, text, 4000, &bound, &count), TS_INVALID, "more than 999 tokens");
    assert_true(bound.exceeded);
    assert_int_equal(bound.unwatched_work, 0); /* It merged nothing. */

    int asks = 0;
    bound = (ts_encode_bound){.is_abandoned = gives_up_on_the_third_ask, .context = &asks};
    assert_fails(encode_within(tokenizer, text, sizeof text, &bound, &count), TS_CANCELLED, "has gone");
    assert_int_equal(asks, 3);
    ts_tokenizer_close(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(the_lowest_rank_merges_first_and_the_leftmost_on_ties),
        scratch_test(text_splits_where_kimis_pattern_says),
        scratch_test(added_tokens_stay_text_unless_asked_for),
        scratch_test(only_special_and_unnamed_ids_add_no_text),
        scratch_test(long_runs_and_long_texts_are_cut),
        scratch_test(a_bound_stops_only_a_text_that_passes_it_or_is_abandoned),
        scratch_test(invalid_utf8_is_refused_with_its_place),
        scratch_test(windows_line_ends_and_blank_lines_are_fine),
        scratch_test(only_a_model_without_ranks_has_no_tokenizer),
        scratch_test(broken_files_are_named_with_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
