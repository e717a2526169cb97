/* The commit routine. However tokens are grouped into accepted runs, the result must be that of a plain model of the
 * rules, which looks at the whole text afresh after each token. */
#include "common/text/commit.h"
#include "tests/unit/fixtures.h"

#include <string.h>

enum {
    MAX_TOKENS = 64,
    MAX_TEXT = 256,
    LONGEST_RUN = 16,
    MODEL_END = '$',
    STOP_TOKEN = '#',
};

#define BAD "\xef\xbf\xbd"

/* Joined, these are valid text, but most of the tokens cut a character. They have the ids from 256 on. */
static const char *const PIECES[] = {
    "aa",     "ab a", "aab\xe4", "\xbd\xa0\xe5\xa5", "\xbd\xed", "\x95\x9c국", "\xf0\x9f", "\x99\x82\xf0", "\x9f\x99",
    "\x83 é", "你好", "aaaab",   "한\xea\xb5",       "\xad!",
};

enum {
    SCRIPT_TOKENS = COUNT(PIECES),
    TOKENIZER_END = 256 + SCRIPT_TOKENS,
    SPECIAL,
    THINK,
};

typedef struct result {
    size_t token_count;
    char text[MAX_TEXT];
    size_t text_bytes;
    ts_finish finish;
} result;

static ts_tokenizer *tokenizer;

static int open_tokenizer(void **state) {
    if (enter_scratch_folder(state) != 0) {
        return -1;
    }
    write_ranks(PIECES, SCRIPT_TOKENS, "\n");
    _Static_assert(TOKENIZER_END == 270, "the config below spells out the ids");
    write_text("tokenizer_config.json", "{\"eos_token\": \"[EOS]\", \"added_tokens_decoder\": {"
                                        "\"270\": {\"content\": \"[EOS]\", \"special\": true},"
                                        "\"271\": {\"content\": \"[PAD]\", \"special\": true},"
                                        "\"272\": {\"content\": \"<think>\", \"special\": false}}}");
    return ts_tokenizer_open(".", &tokenizer) != TS_OK;
}

static int close_tokenizer(void **state) {
    ts_tokenizer_close(tokenizer);
    return leave_scratch_folder(state);
}

static ts_commit_rules usual_rules(void) {
    static const int32_t model_end = MODEL_END;
    static const int32_t stop_token = STOP_TOKEN;
    return (ts_commit_rules){.tokenizer = tokenizer,
                             .max_tokens = MAX_TOKENS,
                             .end_tokens = &model_end,
                             .end_token_count = 1,
                             .stop_tokens = &stop_token,
                             .stop_token_count = 1};
}

static size_t character_bytes(char lead) {
    unsigned char byte = (unsigned char)lead;
    return byte < 0x80 ? 1 : byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
}

/* For text that is valid but for a cut at its end. */
static size_t whole_character_bytes(const char *text, size_t bytes) {
    size_t at = 0;
    while (at < bytes && at + character_bytes(text[at]) <= bytes) {
        at += character_bytes(text[at]);
    }
    return at;
}

static void append(result *to, const char *text, size_t bytes) {
    assert_true(to->text_bytes + bytes <= MAX_TEXT);
    memcpy(to->text + to->text_bytes, text, bytes);
    to->text_bytes += bytes;
}

/* The plain model, for tokens whose bytes join to valid text. The rules must finish it within the tokens. */
static result expect(const ts_commit_rules *rules, const int32_t *tokens) {
    result want = {0};
    while (want.finish == TS_FINISH_NONE) {
        int32_t token = tokens[want.token_count++];
        if (token == STOP_TOKEN || token == MODEL_END || token == TOKENIZER_END) {
            want.finish = TS_FINISH_STOP;
        } else {
            append(&want, PIECES[token - 256], strlen(PIECES[token - 256]));
            want.finish = (int)want.token_count == rules->max_tokens ? TS_FINISH_LENGTH : TS_FINISH_NONE;
        }
        size_t bytes = want.text_bytes;
        for (size_t i = 0; i < rules->stop_string_count; i++) {
            const char *found = memmem(want.text, bytes, rules->stop_strings[i], rules->stop_string_bytes[i]);
            if (found != NULL && (size_t)(found - want.text) < want.text_bytes) {
                want.text_bytes = (size_t)(found - want.text);
                want.finish = TS_FINISH_STOP;
            }
        }
    }
    if (whole_character_bytes(want.text, want.text_bytes) < want.text_bytes) {
        want.text_bytes = whole_character_bytes(want.text, want.text_bytes);
        append(&want, BAD, strlen(BAD));
    }
    return want;
}

/* Pushes all the tokens in runs of `run`, draining after each, and checks every chunk. */
static result commit_in_runs(const ts_commit_rules *rules, const int32_t *tokens, size_t count, size_t run) {
    ts_commit *commit;
    assert_ok(ts_commit_create(rules, &commit));
    result got = {0};
    for (size_t at = 0; at < count; at++) {
        assert_ok(ts_commit_push(commit, tokens[at], -(float)at));
        if ((at + 1) % run != 0 && at + 1 < count) {
            continue;
        }
        ts_commit_chunk chunk = ts_commit_drain(commit);
        for (size_t i = 0; i < chunk.token_count; i++, got.token_count++) {
            assert_true(chunk.tokens[i] == tokens[got.token_count] && chunk.logprobs[i] == -(float)got.token_count);
        }
        assert_int_equal(whole_character_bytes(chunk.text, chunk.text_bytes), chunk.text_bytes);
        append(&got, chunk.text, chunk.text_bytes);
    }
    assert_int_equal(ts_commit_token_count(commit), got.token_count);
    got.finish = ts_commit_finish(commit);
    ts_commit_destroy(commit);
    return got;
}

static void check_every_run_length(const ts_commit_rules *rules, const int32_t *tokens, size_t count, result want) {
    for (size_t run = 1; run <= count && run <= LONGEST_RUN; run++) {
        result got = commit_in_runs(rules, tokens, count, run);
        assert_int_equal(got.finish, want.finish);
        assert_int_equal(got.token_count, want.token_count);
        assert_int_equal(got.text_bytes, want.text_bytes);
        assert_memory_equal(got.text, want.text, want.text_bytes);
    }
}

/* With the rules' stop strings: every limit, with a final token at every offset and at none. */
static void check_every_ending(ts_commit_rules rules, int32_t final_token) {
    for (int end = 0; end <= SCRIPT_TOKENS; end++) {
        int32_t tokens[SCRIPT_TOKENS];
        for (int i = 0; i < SCRIPT_TOKENS; i++) {
            tokens[i] = i == end ? final_token : 256 + i;
        }
        for (rules.max_tokens = 1; rules.max_tokens <= SCRIPT_TOKENS; rules.max_tokens++) {
            check_every_run_length(&rules, tokens, SCRIPT_TOKENS, expect(&rules, tokens));
        }
    }
}

static void end_tokens_and_the_limit_at_every_offset(void **state) {
    (void)state;
    check_every_ending(usual_rules(), MODEL_END);
    check_every_ending(usual_rules(), TOKENIZER_END);
    check_every_ending(usual_rules(), STOP_TOKEN);
}

static void stop_strings_at_every_offset_with_end_tokens_and_the_limit(void **state) {
    (void)state;
    result script = {0};
    for (size_t i = 0; i < SCRIPT_TOKENS; i++) {
        append(&script, PIECES[i], strlen(PIECES[i]));
    }
    /* The first stop is each short stretch of the text in turn. The others almost match, and match late. */
    const char *stops[] = {NULL, "你好한국어", "aaab한"};
    size_t stop_bytes[] = {0, strlen(stops[1]), strlen(stops[2])};
    ts_commit_rules rules = usual_rules();
    rules.stop_strings = stops;
    rules.stop_string_bytes = stop_bytes;
    rules.stop_string_count = COUNT(stops);
    for (size_t start = 0; start < script.text_bytes; start += character_bytes(script.text[start])) {
        stops[0] = script.text + start;
        stop_bytes[0] = 0;
        for (int characters = 0; characters < 5 && start + stop_bytes[0] < script.text_bytes; characters++) {
            stop_bytes[0] += character_bytes(stops[0][stop_bytes[0]]);
            check_every_ending(rules, MODEL_END);
        }
    }
}

/* Commits a text's bytes as one token each. */
static void check_bytes(ts_commit_rules rules, const char *input, size_t count, result want) {
    int32_t tokens[MAX_TOKENS];
    for (size_t i = 0; i < count; i++) {
        tokens[i] = (unsigned char)input[i];
    }
    rules.max_tokens = (int)count;
    check_every_run_length(&rules, tokens, count, want);
}

static void invalid_bytes_are_replaced_as_python_does(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"\x80x", BAD "x"},
        {"\xc0\x80", BAD BAD},
        {"\xe0\x80\x80", BAD BAD BAD},
        {"\xed\xa0\x80", BAD BAD BAD},
        {"\xf0\x80\x80\x80", BAD BAD BAD BAD},
        {"\xf4\x90\x80\x80", BAD BAD BAD BAD},
        {"\xf5\xff", BAD BAD},
        {"\xe4\xbdx", BAD "x"},
        {"\xf0\x9f\x99\xe4\xbd\xa0", BAD "你"},
        {"\xe4\xe4\xbd", BAD BAD},
        {"\xed\x9f\xbf\xf4\x8f\xbf\xbf", "\xed\x9f\xbf\xf4\x8f\xbf\xbf"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        result want = {.token_count = strlen(cases[i][0]), .finish = TS_FINISH_LENGTH};
        append(&want, cases[i][1], strlen(cases[i][1]));
        check_bytes(usual_rules(), cases[i][0], want.token_count, want);
    }
}

static void nul_bytes_are_text_like_any_other(void **state) {
    (void)state;
    ts_commit_rules rules = usual_rules();
    check_bytes(rules, "a\0b\0c", 5, (result){5, "a\0b\0c", 5, TS_FINISH_LENGTH});
    rules.stop_strings = (const char *[]){"\0c"};
    rules.stop_string_bytes = (size_t[]){2};
    rules.stop_string_count = 1;
    check_bytes(rules, "a\0b\0cd", 6, (result){5, "a\0b", 3, TS_FINISH_STOP});
}

static void text_waits_no_longer_than_it_must(void **state) {
    (void)state;
    ts_commit_rules rules = usual_rules();
    rules.stop_strings = (const char *[]){"aab"};
    rules.stop_string_bytes = (size_t[]){3};
    rules.stop_string_count = 1;
    ts_commit *commit;
    assert_ok(ts_commit_create(&rules, &commit));
    static const struct {
        int32_t token;
        const char *ready;
    } steps[] = {{'x', "x"},    {'a', ""},   {'a', ""}, {'a', "a"},          {'y', "aay"}, {0xc3, ""},
                 {SPECIAL, ""}, {0xa9, "é"}, {'a', ""}, {THINK, "a<think>"}, {'a', ""},    {MODEL_END, "a"}};
    for (size_t i = 0; i < COUNT(steps); i++) {
        assert_ok(ts_commit_push(commit, steps[i].token, 0));
        ts_commit_chunk chunk = ts_commit_drain(commit);
        assert_int_equal(chunk.text_bytes, strlen(steps[i].ready));
        assert_memory_equal(chunk.text, steps[i].ready, chunk.text_bytes);
        chunk = ts_commit_drain(commit);
        assert_int_equal(chunk.token_count + chunk.text_bytes, 0);
    }
    ts_commit_destroy(commit);
}

static void ignoring_end_tokens_leaves_stop_tokens_in_force(void **state) {
    (void)state;
    ts_commit_rules rules = usual_rules();
    rules.ignore_end_tokens = true;
    const int32_t tokens[] = {'a', TOKENIZER_END, MODEL_END, STOP_TOKEN, 'b'};
    check_every_run_length(&rules, tokens, COUNT(tokens), (result){4, "a$", 2, TS_FINISH_STOP});
}

static void without_a_tokenizer_there_are_tokens_but_no_text(void **state) {
    (void)state;
    ts_commit_rules rules = usual_rules();
    rules.tokenizer = NULL;
    const int32_t tokens[] = {'a', TOKENIZER_END, MODEL_END, 'b'};
    check_every_run_length(&rules, tokens, COUNT(tokens), (result){3, "", 0, TS_FINISH_STOP});
    rules.max_tokens = 2;
    check_every_run_length(&rules, tokens, COUNT(tokens), (result){2, "", 0, TS_FINISH_LENGTH});
}

static void bad_rules_are_refused_by_name(void **state) {
    (void)state;
    ts_commit *commit;
    assert_fails(ts_commit_create(&(ts_commit_rules){0}, &commit), TS_INVALID, "max_tokens");
    ts_commit_rules rules = {.max_tokens = 1, .stop_token_count = TS_MAX_STOP_TOKENS + 1};
    assert_fails(ts_commit_create(&rules, &commit), TS_INVALID, "stop_token_ids");
    rules = (ts_commit_rules){.max_tokens = 1, .stop_string_count = TS_MAX_STOP_STRINGS + 1};
    assert_fails(ts_commit_create(&rules, &commit), TS_INVALID, "stop has 65 strings");

    static const char text[TS_MAX_STOP_STRING_BYTES + 1] = "é";
    size_t bytes = 2;
    rules.stop_strings = (const char *[]){text};
    rules.stop_string_bytes = &bytes;
    rules.stop_string_count = 1;
    assert_fails(ts_commit_create(&rules, &commit), TS_INVALID, "need a tokenizer");
    rules.tokenizer = tokenizer;
    bytes = 0;
    assert_fails(ts_commit_create(&rules, &commit), TS_INVALID, "stop string 1 has 0 bytes");
    bytes = 1;
    assert_fails(ts_commit_create(&rules, &commit), TS_INVALID, "UTF-8");
    bytes = sizeof text;
    assert_fails(ts_commit_create(&rules, &commit), TS_INVALID, "1025 bytes");
    bytes = TS_MAX_STOP_STRING_BYTES;
    assert_ok(ts_commit_create(&rules, &commit));
    ts_commit_destroy(commit);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(end_tokens_and_the_limit_at_every_offset),
        cmocka_unit_test(stop_strings_at_every_offset_with_end_tokens_and_the_limit),
        cmocka_unit_test(invalid_bytes_are_replaced_as_python_does),
        cmocka_unit_test(nul_bytes_are_text_like_any_other),
        cmocka_unit_test(text_waits_no_longer_than_it_must),
        cmocka_unit_test(ignoring_end_tokens_leaves_stop_tokens_in_force),
        cmocka_unit_test(without_a_tokenizer_there_are_tokens_but_no_text),
        cmocka_unit_test(bad_rules_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, open_tokenizer, close_tokenizer);
}
