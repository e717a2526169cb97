/* The sorting of a reply. Each case goes through a real commit in runs of random lengths, and must always give the
 * same message. */
#include "common/chat/reply.h"
#include "tests/property/dice.h"
#include "tests/unit/fixtures.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    CHUNKINGS = 100
};

#define SECTION "<|tool_calls_section_begin|>"
#define SECTION_END "<|tool_calls_section_end|>"
#define PAIR(id, arguments) "<|tool_call_begin|>" id "<|tool_call_argument_begin|>" arguments "<|tool_call_end|>"
#define OBJECT(members) "<tool_call>\n{" members "}\n</tool_call>"
#define TIME OBJECT("\"name\": \"time\"")
#define BAD "\xef\xbf\xbd"

static const char *const MARKERS[] = {"<think>",
                                      "</think>",
                                      SECTION,
                                      SECTION_END,
                                      "<|tool_call_begin|>",
                                      "<|tool_call_argument_begin|>",
                                      "<|tool_call_end|>",
                                      "<tool_call>",
                                      "</tool_call>"};
static const char *const PIECES[] = {"\n\n", "}\n", "\": ", "\xe4\xbd", "\xa0\xe5"};

typedef struct example {
    /* A marker's spelling is its token, unless '~' stands before it. */
    const char *output;
    const char *reasoning, *content;
    const char *calls; /* "ID NAME ARGUMENTS;" for each */
    bool in_reasoning, ignore_calls;
    const char *stop;
} example;

static ts_tokenizer *open_tokenizer(bool special) {
    write_ranks(PIECES, COUNT(PIECES), "\n");
    char config[1024] = "{\"added_tokens_decoder\": {";
    for (size_t i = 0; i < COUNT(MARKERS); i++) {
        size_t at = strlen(config);
        snprintf(config + at, sizeof config - at, "\"%zu\": {\"content\": \"%s\", \"special\": %s}%s",
                 256 + COUNT(PIECES) + i, MARKERS[i], special ? "true" : "false", i + 1 < COUNT(MARKERS) ? "," : "}}");
    }
    write_text("tokenizer_config.json", config);
    ts_tokenizer *tokenizer;
    assert_ok(ts_tokenizer_open(".", &tokenizer));
    return tokenizer;
}

static int32_t next_token(const ts_tokenizer *tokenizer, const char **text) {
    bool spelled_out = **text == '~';
    *text += spelled_out;
    for (int32_t id = 256; !spelled_out && id < (int32_t)(256 + COUNT(PIECES) + COUNT(MARKERS)); id++) {
        size_t bytes;
        const char *spelling = ts_tokenizer_spelling(tokenizer, id, &bytes);
        if (strncmp(*text, spelling, bytes) == 0) {
            *text += bytes;
            return id;
        }
    }
    return (unsigned char)*(*text)++;
}

static void collect(ts_reply *reply, ts_buffer parts[3]) {
    const ts_reply_parts *found = ts_reply_found(reply);
    assert_ok(ts_buffer_append(&parts[0], found->reasoning.data, found->reasoning.bytes));
    assert_ok(ts_buffer_append(&parts[1], found->content.data, found->content.bytes));
    const ts_tool_call *calls = found->calls.data;
    for (size_t i = 0; i < found->calls.bytes / sizeof *calls; i++) {
        char line[256];
        snprintf(line, sizeof line, "%s %s %s;", calls[i].id != NULL ? calls[i].id : "-", calls[i].name,
                 calls[i].arguments);
        assert_ok(ts_buffer_append(&parts[2], line, strlen(line)));
    }
    ts_reply_clear(reply);
}

static void run(const ts_tokenizer *tokenizer, const example *given, dice *random, int longest_run) {
    int32_t tokens[1024];
    int count = 0;
    for (const char *text = given->output; *text != '\0';) {
        tokens[count++] = next_token(tokenizer, &text);
    }
    ts_commit_rules rules = {.tokenizer = tokenizer,
                             .max_tokens = count,
                             .stop_strings = &given->stop,
                             .stop_string_bytes = &(size_t){given->stop != NULL ? strlen(given->stop) : 0},
                             .stop_string_count = given->stop != NULL};
    ts_commit *commit;
    ts_reply *reply;
    assert_ok(ts_commit_create(&rules, &commit));
    assert_ok(ts_reply_create(tokenizer, given->in_reasoning, !given->ignore_calls, &reply));
    ts_buffer parts[3] = {0};
    for (int at = 0; ts_commit_finish(commit) == TS_FINISH_NONE;) {
        for (int left = roll(random, 1, longest_run); left > 0 && at < count; left--) {
            assert_ok(ts_commit_push(commit, tokens[at++], 0));
        }
        ts_commit_chunk chunk = ts_commit_drain(commit);
        assert_ok(ts_reply_push(reply, &chunk, ts_commit_finish(commit) != TS_FINISH_NONE));
        collect(reply, parts);
    }
    const char *expected[] = {given->reasoning, given->content, given->calls};
    for (size_t i = 0; i < COUNT(parts); i++) {
        assert_ok(ts_buffer_append(&parts[i], "", 1));
        assert_string_equal(parts[i].data, expected[i]);
        ts_buffer_free(&parts[i]);
    }
    ts_reply_destroy(reply);
    ts_commit_destroy(commit);
}

static void check_with(bool special, const example *examples, size_t count) {
    ts_tokenizer *tokenizer = open_tokenizer(special);
    assert_true(ts_reply_knows_calls(tokenizer));
    dice random = {1};
    for (size_t i = 0; i < count; i++) {
        for (int chunking = 0; chunking < CHUNKINGS; chunking++) {
            run(tokenizer, &examples[i], &random, 1 + chunking * chunking / 16);
        }
    }
    ts_tokenizer_close(tokenizer);
}

static void check(const example *examples, size_t count) {
    check_with(false, examples, count);
    check_with(true, examples, count);
}

static void reasoning_and_two_calls_give_one_message(void **state) {
    (void)state;
    static const example EXAMPLES[] = {
        {"你好 🙂\n\nso</think>Looking." SECTION PAIR("functions.weather:0", "{\"city\": \"北京\"}")
             PAIR("functions.time:1", "{}") SECTION_END,
         "你好 🙂\n\nso", "Looking.", "functions.weather:0 weather {\"city\": \"北京\"};functions.time:1 time {};",
         .in_reasoning = true},
        {"<think>\n你好\n</think>\n\n  Looking.\n" OBJECT(
             "\"name\": \"weather\", \"arguments\": {\"city\": \"北京\"}") "\n" TIME "\n",
         "你好", "  Looking.", "- weather {\"city\": \"北京\"};- time {};"},
    };
    check(EXAMPLES, COUNT(EXAMPLES));
}

static void calls_are_read_as_models_write_them(void **state) {
    (void)state;
    static const example EXAMPLES[] = {
        {"so" SECTION " " PAIR(" a.b-c:12 ", " ") "\n" SECTION_END, "so", "", "a.b-c:12 a.b-c {};", true},
        {OBJECT("\"arguments\" : {\"name\":[0.1,1.0,99999999999999999999,\"}\\\"\"]} ,\"name\":\"f\""), "", "",
         "- f {\"name\":[0.1,1.0,99999999999999999999,\"}\\\"\"]};"},
        {OBJECT("\"name\": \"f\", \"arguments\": \"{\\\"a\\\": 1}\""), "", "", "- f {\"a\": 1};"},
        {OBJECT("\"name\": \"f\", \"arguments\": {\"a\": \"<think>\"}"), "", "", "- f {\"a\": \"<think>\"};"},
        {"A\n" TIME "\nB", "", "A\nB", "- time {};"},
    };
    check(EXAMPLES, COUNT(EXAMPLES));
}

static void unsound_calls_lose_no_text(void **state) {
    (void)state;
    static const char *const OUTPUTS[] = {
        "A\n" OBJECT("\"name\": \"f\", \"arguments\": {,}") "\nB\n",
        OBJECT("\"arguments\": {}"),
        OBJECT("\"name\": \"f\", \"arguments\": [1]"),
        OBJECT("\"name\": \"f\", \"parameters\": {\"a\": 1}"),
        "<tool_call></tool_call></tool_call>",
        "<tool_call>\n{\"name\": \"f\", \"argum",
        SECTION PAIR("functions.f:0", "{\"a\": ") SECTION_END,
        SECTION PAIR("functions.:0", "{}") SECTION_END,
        SECTION "<|tool_call_begin|>f<|tool_call_end|>" SECTION_END,
        SECTION "<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{}",
        SECTION " words " SECTION_END,
        "\n" SECTION "\n",
    };
    for (size_t i = 0; i < COUNT(OUTPUTS); i++) {
        check(&(example){OUTPUTS[i], "", OUTPUTS[i], ""}, 1);
    }
    static const example AMONG_SOUND_ONES[] = {
        {"<tool_call>{" TIME, "", "<tool_call>{", "- time {};"},
        {TIME "\n<tool_call>{", "", "\n<tool_call>{", "- time {};"},
    };
    check(AMONG_SOUND_ONES, COUNT(AMONG_SOUND_ONES));
}

static void other_text_stays_as_it_is(void **state) {
    (void)state;
    static const example EXAMPLES[] = {
        {"\n\n plain \n\n", "", "\n\n plain \n\n", ""},
        {"~<think>a~</think>~<tool_call>{\"name\":\"f\"}~</tool_call>", "",
         "<think>a</think><tool_call>{\"name\":\"f\"}</tool_call>", ""},
        {"a<think>b</think>", "", "a<think>b</think>", ""},
        {"<think>a~</think>" TIME "</think>b</think>", "a</think>" TIME, "b</think>", ""},
        {"<think>\ncut off\n", "cut off\n", "", ""},
    };
    check(EXAMPLES, COUNT(EXAMPLES));
    check_with(false, &(example){"<think>\xe4\xbd</think>a\xe4", BAD, "a" BAD, ""}, 1);
    check_with(false, &(example){"<think></think>" TIME, "", TIME, "", .ignore_calls = true}, 1);
}

static void stop_strings_hold_back_and_cut(void **state) {
    (void)state;
    static const example EXAMPLES[] = {
        {"a</think>bc" TIME, "a", "bc", "- time {};", true, .stop = "a</think>bd"},
        {"a</think>bcd", "a", "b", "", true, .stop = "cd"},
        {"a</think>b", "a</th", "", "", true, .stop = "ink>b"},
        {TIME TIME, "", "<tool_call>\n{\"name\": \"", "", .stop = "time"},
    };
    check_with(false, EXAMPLES, COUNT(EXAMPLES));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(reasoning_and_two_calls_give_one_message),
        scratch_test(calls_are_read_as_models_write_them),
        scratch_test(unsound_calls_lose_no_text),
        scratch_test(other_text_stays_as_it_is),
        scratch_test(stop_strings_hold_back_and_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
