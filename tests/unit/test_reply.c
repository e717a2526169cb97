/* The sorting of a reply. Each case goes through a real commit in runs of random lengths, and must always give the
 * same message. */
#include "common/chat/call_format.h"
#include "common/chat/reply.h"
#include "tests/property/dice.h"
#include "tests/unit/fixtures.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    CHUNKINGS = 40
};

#define SECTION "<|tool_calls_section_begin|>"
#define SECTION_END "<|tool_calls_section_end|>"
#define PAIR(id, arguments) "<|tool_call_begin|>" id "<|tool_call_argument_begin|>" arguments "<|tool_call_end|>"
#define OBJECT(members) "<tool_call>\n{" members "}\n</tool_call>"
#define TIME OBJECT("\"name\": \"time\"")
#define FUNCTION(name, parameters) "<tool_call>\n<function=" name ">\n" parameters "</function>\n</tool_call>"
#define PARAMETER(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define BAD "\xef\xbf\xbd"

static const char *const MARKERS[] = {"<think>",
                                      "</think>",
                                      SECTION,
                                      SECTION_END,
                                      "<|tool_call_begin|>",
                                      "<|tool_call_argument_begin|>",
                                      "<|tool_call_end|>",
                                      "<tool_call>",
                                      "</tool_call>",
                                      "<|python_tag|>",
                                      "[EOT]"};
static const char *const PIECES[] = {"\n\n", "}\n", "\": ", "\xe4\xbd", "\xa0\xe5"};

typedef struct example {
    /* A marker's spelling is its token, unless '~' stands before it. */
    const char *output;
    const char *reasoning, *content;
    const char *calls; /* "ID NAME ARGUMENTS;" for each */
    bool in_reasoning, ignore_calls;
    const char *stop;
    const ts_call_format *format; /* the model's own, or NULL for Kimi's */
    bool single, has_grammar;
    int next_index;
} example;

static const char TOOLS[] =
    "[{\"name\": \"time\"}, {\"name\": \"weather\"}, {\"name\": \"weather_2\"}, {\"name\": \"a.b-c\"},"
    " {\"name\": \"f\", \"parameters\": {\"$defs\": {\"N\": {\"type\": \"integer\"}, \"L\": {\"$ref\": \"#/$defs/L\"}},"
    "  \"properties\": {\"s\": {\"type\": \"string\"}, \"n\": {\"$ref\": \"#/$defs/N\"}, \"b\": {\"type\": "
    "\"boolean\"},"
    "   \"o\": {\"anyOf\": [{\"type\": \"string\"}, {\"type\": \"null\"}]}, \"e\": {\"enum\": [\"1\", \"2\"]},"
    "   \"l\": {\"type\": [\"array\", \"null\"]}, \"loop\": {\"$ref\": \"#/$defs/L\"}}}}]";

static ts_tool_offer offer_for(const example *given) {
    ts_tool_offer offer = {.single = given->single, .has_grammar = given->has_grammar, .next_index = given->next_index};
    offer.format = given->ignore_calls ? NULL : given->format != NULL ? given->format : &TS_KIMI_CALLS;
    json_t *tools = json_loads(TOOLS, 0, NULL);
    assert_non_null(tools);
    for (size_t i = 0; i < json_array_size(tools); i++) {
        assert_ok(ts_tool_offer_add(&offer, json_array_get(tools, i)));
    }
    json_decref(tools);
    return offer;
}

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

static void add(ts_buffer *to, const char *text) {
    assert_ok(ts_buffer_append(to, text, strlen(text)));
}

static void collect(ts_reply *reply, ts_buffer parts[3]) {
    for (ts_reply_event event; ts_reply_next(reply, &event);) {
        ts_buffer *to = &parts[event.part->kind];
        if (event.part->kind == TS_PART_CALL && event.begins) {
            add(to, strncmp(event.part->id, "call_", strlen("call_")) == 0 ? "-" : event.part->id);
            add(to, " ");
            add(to, event.part->name);
            add(to, " ");
        }
        assert_ok(ts_buffer_append(to, event.text, event.bytes));
        add(to, event.part->kind == TS_PART_CALL && event.ends ? ";" : "");
    }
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
                             .stop_string_count = given->stop != NULL,
                             .is_chat = true,
                             .in_reasoning = given->in_reasoning};
    ts_commit *commit;
    ts_reply *reply;
    assert_ok(ts_commit_create(&rules, &commit));
    ts_tool_offer offer = offer_for(given);
    assert_ok(ts_reply_create(tokenizer, given->in_reasoning, &offer, 0, &reply));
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
    ts_tool_offer_free(&offer);
    ts_commit_destroy(commit);
}

static void check_with(bool special, const example *examples, size_t count) {
    ts_tokenizer *tokenizer = open_tokenizer(special);
    dice random = {1};
    for (size_t i = 0; i < count; i++) {
        for (int chunking = 0; chunking < CHUNKINGS; chunking++) {
            run(tokenizer, &examples[i], &random, 1 + chunking * chunking / 4);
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
        {"so" SECTION " " PAIR(" a.b-c:12 ", " ") "\n" SECTION_END, "so", "", "functions.a.b-c:12 a.b-c {};", true},
        {OBJECT("\"arguments\" : {\"name\":[0.1,1.0,99999999999999999999,\"}\\\"\"]} ,\"name\":\"f\""), "", "",
         "- f {\"name\":[0.1,1.0,99999999999999999999,\"}\\\"\"]};"},
        {OBJECT("\"name\": \"f\", \"arguments\": \"{\\\"a\\\": 1}\""), "", "", "- f {\"a\": 1};"},
        {OBJECT("\"name\": \"f\", \"arguments\": {\"a\": \"<think>\"}"), "", "", "- f {\"a\": \"<think>\"};"},
        {OBJECT("\"name\": \"f\", \"parameters\": {\"a\": 1}"), "", "", "- f {\"a\": 1};"},
        {"<tool_call>{\"name\": \"f\", \"arguments\": {}\n</tool_call>", "", "", "- f {};"},
        {"A\n" TIME "\nB", "", "A\nB", "- time {};"},
    };
    check(EXAMPLES, COUNT(EXAMPLES));
}

static void unsound_calls_lose_no_text(void **state) {
    (void)state;
    static const char *const OUTPUTS[] = {
        "A\n" OBJECT("\"name\": \"f\" \"arguments\": {}") "\nB\n",
        OBJECT("\"arguments\": {}"),
        OBJECT("\"name\": \"f\", \"arguments\": [1]"),
        OBJECT("\"name\": \"f\", \"other\": {\"a\": 1}"),
        OBJECT("\"name\": \"not_offered\", \"arguments\": {}"),
        SECTION PAIR("functions.not_offered:0", "{}") SECTION_END,
        SECTION PAIR("call_9xK2", "{}") SECTION_END,
        "<tool_call></tool_call></tool_call>",
        "<tool_call>\n{\"name\": \"f\", \"argum",
        SECTION PAIR("functions.f:0", "[]") SECTION_END,
        SECTION PAIR("functions.:0", "{}") SECTION_END,
        SECTION "<|tool_call_begin|>f<|tool_call_end|>" SECTION_END,
        SECTION "<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|> ",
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
        {"<think>a~</think></think>b</think>", "a</think>", "b</think>", ""},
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
        {"a</think>b", "a", "b", "", true, .stop = "ink>b"},
        {"a</think>b", "a", "", "", true, .stop = "</think>"},
        {TIME "b", "", "", "- time {};", .stop = "</tool_call>"},
        {SECTION PAIR("functions.f:0", "") SECTION_END, "", "", "functions.f:0 f {};", .stop = "<|tool_call_end|>"},
        {TIME TIME, "", "<tool_call>\n{\"name\": \"", "", .stop = "time"},
    };
    check_with(false, EXAMPLES, COUNT(EXAMPLES));
}

static void stop_strings_pass_over_reasoning(void **state) {
    (void)state;
    static const example EXAMPLES[] = {
        {"The Q: is easy</think>42 Q: more", "The Q: is easy", "42 ", "", true, .stop = "Q:"},
        {"\n<think>\nFirst.\n\nThen.\n</think>\n\n42\n\nmore", "First.\n\nThen.", "42", "", .stop = "\n\n"},
        {"<think>a</think>b<c", "a", "b", "", .stop = "<"},
        {"a<think>b.c", "", "a<think>b", "", .stop = "."},
        {"\n\nplain", "", "", "", .stop = "\n\n"},
    };
    check(EXAMPLES, COUNT(EXAMPLES));
}

static void stop_strings_may_spell_a_special_token(void **state) {
    (void)state;
    static const example EXAMPLES[] = {
        {"one[EOT]two", "", "one", "", .stop = "[EOT]"},
        {"one~[EOT]two", "", "one", "", .stop = "[EOT]"},
        {"one[EOT]two</think>", "one", "", "", true, .stop = "[EOT]"},
        {"a.[EOT]b.[EOT]user", "", "a.b", "", .stop = ".[EOT]user"},
        {"a[EOT][EOT][EOT]b", "", "a", "", .stop = "[EOT][EOT]b"},
        {"one[EOT]two", "", "onetwo", "", .stop = "EOT"},
        {"one[EOT]two", "", "on", "", .stop = "et"},
    };
    check_with(true, EXAMPLES, COUNT(EXAMPLES));
}

static void ids_name_an_offered_tool_and_are_new(void **state) {
    (void)state;
    static const example EXAMPLES[] = {
        {PAIR("functions_weather_1", "{}"), "", "", "functions.weather:1 weather {};"},
        {PAIR("functionsweather5", "{}"), "", "", "functions.weather:5 weather {};"},
        {PAIR("functions_weather_2_0", "{}"), "", "", "functions.weather_2:0 weather_2 {};"},
        {PAIR("functions.weather:2", "{}"), "", "", "functions.weather:2 weather {};"},
        {PAIR("time", "{}") PAIR("functions.time:0", "{}"), "", "",
         "functions.time:3 time {};functions.time:4 time {};", .next_index = 3},
    };
    check(EXAMPLES, COUNT(EXAMPLES));
}

static void calls_may_come_inside_reasoning(void **state) {
    (void)state;
    static const example EXAMPLES[] = {
        {"<think>\nCheck.\n" TIME, "Check.", "", "- time {};"},
        {"<think>\nCheck.\n" TIME "\n</think>\n\nDone.", "Check.", "Done.", "- time {};"},
        {"Check." SECTION PAIR("functions.f:0", "{}") SECTION_END "</think>", "Check.", "", "functions.f:0 f {};",
         true},
        {"So" SECTION PAIR("functions.f:0", "{}"), "So", "", "functions.f:0 f {};", true, .has_grammar = true},
        {"So" PAIR("functions.f:0", "{}") TIME, "So" PAIR("functions.f:0", "{}") TIME, "", "", true,
         .has_grammar = true},
        {"I use <tool_call> tags.</think>A", "I use <tool_call> tags.", "A", "", true},
        {"Like <tool_call>{\"name\"</think>A", "Like <tool_call>{\"name\"", "A", "", true},
    };
    check(EXAMPLES, COUNT(EXAMPLES));
}

static void a_call_that_has_begun_stays_a_call(void **state) {
    (void)state;
    static const example EXAMPLES[] = {
        {OBJECT("\"name\": \"f\", \"arguments\": {,}") "\nB", "", "\nB", "- f {,};"},
        {"<tool_call>{\"name\": \"f\", \"arguments\": {\"a\": \"cu", "", "", "- f {\"a\": \"cu;"},
        {SECTION PAIR("functions.f:0", "{\"a\": ") SECTION_END, "", "", "functions.f:0 f {\"a\":;"},
        {"<tool_call>\n<function=f>\n<parameter=s>\ncu", "", "", "- f {\"s\": \"cu;", .format = &TS_XML_CALLS},
        {"<tool_call>\n<function=f>\n" PARAMETER("n", "1"), "", "", "- f {\"n\": 1;", .format = &TS_XML_CALLS},
        {TIME TIME, "", TIME, "- time {};", .single = true},
    };
    check(EXAMPLES, COUNT(EXAMPLES));
}

static void xml_values_get_the_types_of_their_schemas(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"", "{}"},
        {PARAMETER("s", "5") PARAMETER("n", "5") PARAMETER("e", "1"), "{\"s\": \"5\", \"n\": 5, \"e\": \"1\"}"},
        {PARAMETER("s", "\n a<b \"\\\t\x01你\n</p>\n"), "{\"s\": \"\\n a<b \\\"\\\\\\t\\u0001你\\n</p>\\n\"}"},
        {PARAMETER("s", "") PARAMETER("b", "True") PARAMETER("l", "None"), "{\"s\": \"\", \"b\": true, \"l\": null}"},
        {PARAMETER("o", "null") PARAMETER("o", "7") PARAMETER("o", "\"q\""),
         "{\"o\": null, \"o\": \"7\", \"o\": \"\\\"q\\\"\"}"},
        {PARAMETER("l", "[1.10, {}]") PARAMETER("n", "five"), "{\"l\": [1.10, {}], \"n\": \"five\"}"},
        {PARAMETER("new", "1") PARAMETER("loop", "1, 2") PARAMETER("l", "1], \"\": [2"),
         "{\"new\": 1, \"loop\": \"1, 2\", \"l\": \"1], \\\"\\\": [2\"}"},
        {"<parameter=s>a</parameter><parameter=n>\n1\n<parameter=s>\nb\n", "{\"s\": \"a\", \"n\": 1, \"s\": \"b\"}"},
    };
    for (size_t i = 0; i < COUNT(CASES); i++) {
        char output[512];
        char calls[512];
        snprintf(output, sizeof output, "A\n" FUNCTION("f", "%s") "\n" FUNCTION("time", ""), CASES[i][0]);
        snprintf(calls, sizeof calls, "- f %s;- time {};", CASES[i][1]);
        check(&(example){output, "", "A", calls, .format = &TS_XML_CALLS}, 1);
    }
    check(&(example){FUNCTION("other", ""), "", FUNCTION("other", ""), "", .format = &TS_XML_CALLS}, 1);
}

#define BARE(name) "{\"name\": \"" name "\", \"parameters\": {\"a\": \"}\"}}"

static void llama_s_calls_are_the_whole_answer(void **state) {
    (void)state;
    static const example EXAMPLES[] = {
        {"\n" BARE("f"), "", "", "- f {\"a\": \"}\"};", .format = &TS_LLAMA_CALLS},
        {"<|python_tag|>" BARE("f") "; " BARE("time"), "", "", "- f {\"a\": \"}\"};- time {\"a\": \"}\"};",
         .format = &TS_LLAMA_CALLS},
        {"{\"type\": \"function\", \"name\": \"f\", \"parameters\": {}} So.", "", " So.", "- f {};",
         .format = &TS_LLAMA_CALLS},
    };
    check(EXAMPLES, COUNT(EXAMPLES));
    static const char *const TEXTS[] = {BARE("other"), "See " BARE("f"), "{\"name\": \"f\", \"age\": 3} and", "{ cut"};
    for (size_t i = 0; i < COUNT(TEXTS); i++) {
        check(&(example){TEXTS[i], "", TEXTS[i], "", .format = &TS_LLAMA_CALLS}, 1);
    }
    check(&(example){BARE("f"), "", BARE("f"), ""}, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(reasoning_and_two_calls_give_one_message),
        scratch_test(calls_are_read_as_models_write_them),
        scratch_test(unsound_calls_lose_no_text),
        scratch_test(other_text_stays_as_it_is),
        scratch_test(stop_strings_hold_back_and_cut),
        scratch_test(stop_strings_pass_over_reasoning),
        scratch_test(stop_strings_may_spell_a_special_token),
        scratch_test(ids_name_an_offered_tool_and_are_new),
        scratch_test(calls_may_come_inside_reasoning),
        scratch_test(a_call_that_has_begun_stays_a_call),
        scratch_test(xml_values_get_the_types_of_their_schemas),
        scratch_test(llama_s_calls_are_the_whole_answer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
