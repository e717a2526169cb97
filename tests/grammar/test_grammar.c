/* What each kind of grammar allows, with and without a reasoning gate, and what is refused. */
#include "common/grammar/lark.h"
#include "common/grammar/matcher.h"
#include "kernels/sampling.h"
#include "tests/grammar/toy.h"

#include <stdio.h>
#include <stdlib.h>

/* Whether the masks let through the text, whose added tokens count as such. */
static bool takes(ts_grammar *grammar, const char *text) {
    int32_t *ids;
    size_t count;
    assert_ok(ts_tokenizer_encode(TOY.tokenizer, text, strlen(text), true, &ids, &count));
    ts_matcher *matcher;
    assert_ok(ts_matcher_create(grammar, &matcher));
    bool allowed = true;
    for (size_t i = 0; i < count && allowed; i++) {
        uint32_t mask[(VOCABULARY + 31) / 32];
        bool is_free;
        assert_ok(ts_matcher_mask(matcher, mask, &is_free));
        allowed = is_free || ts_token_mask_allows(mask, ids[i]);
        assert_true(!allowed || ts_matcher_allows(matcher, ids[i]));
        assert_ok(ts_matcher_commit(matcher, &ids[i], allowed));
    }
    ts_matcher_destroy(matcher);
    free(ids);
    return allowed;
}

/* Each list ends with NULL. */
static void check(ts_grammar_source source, const char *const *taken, const char *const *stopped) {
    ts_grammar *grammar = compiled(source);
    for (; *taken != NULL; taken++) {
        if (!takes(grammar, *taken)) {
            fail_msg("%s does not take %s", source.text, *taken);
        }
    }
    for (; *stopped != NULL; stopped++) {
        if (takes(grammar, *stopped)) {
            fail_msg("%s takes %s", source.text, *stopped);
        }
    }
    ts_grammar_release(grammar);
}

#define TEXTS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void each_kind_allows_its_own_texts(void **state) {
    (void)state;
    check(source_of(TS_GRAMMAR_JSON_OBJECT, ""), TEXTS("{}[EOS]", "{\"a\": [1, null], \"b\": \"é\"}[EOT][EOS]"),
          TEXTS("[", " {", "{[EOS]", "{}{", "{}[EOS]a", "{\"a\": \"<think>", "{\n"));
    check(source_of(TS_GRAMMAR_JSON_SCHEMA, "{\"properties\": {\"z\": {\"maximum\": 0.1, \"type\": \"number\"}, \"a\": "
                                            "{\"const\": 9007199254740991}}, \"required\": [\"a\", \"z\"]}"),
          TEXTS("{\"z\": 0.1, \"a\": 9007199254740991}[EOS]"),
          TEXTS("{\"a\"", "{\"z\": 0.11", "{\"z\": 0, \"a\": 9007199254740990"));
    check(source_of(TS_GRAMMAR_JSON_SCHEMA, "true"), TEXTS("3[EOS]", "\"x\"[EOS]"), TEXTS("x", "[EOS]"));
    check(source_of(TS_GRAMMAR_REGEX, "^a/\\/\n[0-9]+$"), TEXTS("a//\n12[EOS]"), TEXTS("a//\n[EOS]", "a//\n1x"));
    check(source_of(TS_GRAMMAR_REGEX, ""), TEXTS("[EOS]"), TEXTS("a"));
    check(source_of(TS_GRAMMAR_CHOICES, "[\"x\", \"xy\", \"\", \"q\\\"\\\\\\n\\u007f|é\"]"),
          TEXTS("x[EOS]", "xy[EOS]", "[EOS]", "q\"\\\n\x7f|é[EOS]"), TEXTS("y", "xyx", "q[EOS]"));
    check(source_of(TS_GRAMMAR_LARK, "start: TEXT (<[304]> \"!\" TEXT)*\nTEXT: /(?s:.*)/"),
          TEXTS("[EOS]", "hi\n<call>!<call>![EOS]"), TEXTS("<call>?", "<think>"));
}

static void dates_and_times_are_real_ones(void **state) {
    (void)state;
    check(source_of(TS_GRAMMAR_JSON_SCHEMA, "{\"type\": \"string\", \"format\": \"date\"}"),
          TEXTS("\"2024-02-29\"[EOS]", "\"2000-02-29\"[EOS]", "\"0001-02-28\"[EOS]", "\"1999-12-31\"[EOS]"),
          TEXTS("\"2023-02-29", "\"1900-02-29", "\"0000", "\"2024-04-31", "\"202x"));
    check(source_of(TS_GRAMMAR_JSON_SCHEMA, "{\"properties\": {\"enum\": {\"items\": {\"format\": \"date-time\"}}}}"),
          TEXTS("{\"enum\": [\"2024-02-29T23:59:59.5Z\", 3]}[EOS]"),
          TEXTS("{\"enum\": [\"2023-02-29", "{\"enum\": [\"2024-02-29T10:59:6"));
    check(source_of(TS_GRAMMAR_JSON_SCHEMA, "{\"format\": \"time\", \"allOf\": [{\"pattern\": \"Z$\"}]}"),
          TEXTS("\"10:00:59Z\"[EOS]"), TEXTS("\"10:00:6", "\"10:00:00+"));
    check(source_of(TS_GRAMMAR_JSON_SCHEMA, "{\"const\": {\"format\": \"date\"}}"),
          TEXTS("{\"format\": \"date\"}[EOS]"), TEXTS("{\"format\": \"date\","));
}

static void a_request_cannot_add_rules_or_options(void **state) {
    (void)state;
    check(source_of(TS_GRAMMAR_REGEX, "a/ | /b"), TEXTS("a/ [EOS]", " /b[EOS]"), TEXTS("a[EOS]", "b"));
    check(source_of(TS_GRAMMAR_JSON_SCHEMA, "{\"const\": \"}\\nstart: /x/\"}"), TEXTS("\"}\\nstart: /x/\"[EOS]"),
          TEXTS("x"));
    ts_grammar *grammar;
    ts_grammar_source lenient = source_of(TS_GRAMMAR_JSON_SCHEMA, "{\"x-guidance\": {\"lenient\": true}, \"not\": {}}");
    assert_fails(ts_grammar_compile(TOY.compiler, &lenient, &grammar), TS_INVALID, "\"not\"");
}

static void reasoning_stays_free(void **state) {
    (void)state;
    ts_grammar_source source = source_of(TS_GRAMMAR_REGEX, "[0-9]");
    source.gate = (ts_reasoning_gate){true, false, THINK, END_THINK, CALL};
    check(source, TEXTS("1[EOS]", "<think>x<call>y</think>1[EOS]", "<think></think>\n\n1[EOS]", "<think></think>\n1"),
          TEXTS("x", "\n", "1<think>", "<think>x[EOS]", "<think></think>x", "<think></think>\n\n\n"));
    source.gate.starts_open = true;
    check(source, TEXTS("x</think>1[EOS]"), TEXTS("1[EOS]", "</think><think>"));

    /* A call may end the reasoning, and a grammar that needs no answer lets the output end there. */
    ts_grammar_source calls = source_of(TS_GRAMMAR_LARK, "start: (<[304]> \"!\")?");
    calls.gate = source.gate;
    check(calls, TEXTS("x<call>![EOS]", "x</think><call>![EOS]", "x[EOS]"), TEXTS("x<call>?", "x<call>[EOS]"));
}

static void what_cannot_be_enforced_is_refused_by_name(void **state) {
    (void)state;
    const struct {
        ts_grammar_kind kind;
        const char *text, *named;
    } cases[] = {
        {TS_GRAMMAR_JSON_SCHEMA, "{\"items\": {\"not\": {\"type\": \"string\"}}}", "\"not\""},
        {TS_GRAMMAR_JSON_SCHEMA, "{\"type\": \"array\", \"uniqueItems\": true}", "\"uniqueItems\""},
        {TS_GRAMMAR_JSON_SCHEMA, "{\"type\": \"string\", \"format\": \"colour\"}", "\"format\""},
        {TS_GRAMMAR_JSON_SCHEMA, "{\"oneOf\": [{\"type\": \"string\"}, {\"minLength\": 2}]}", "\"oneOf\""},
        {TS_GRAMMAR_JSON_SCHEMA, "{\"$ref\": \"other.json\"}", "\"$ref\""},
        {TS_GRAMMAR_JSON_SCHEMA, "{\"$ref\": \"#\"}", "no output"},
        {TS_GRAMMAR_JSON_SCHEMA, "{\"type\": \"integer\", \"minimum\": 2, \"maximum\": 1}", "minimum"},
        {TS_GRAMMAR_JSON_SCHEMA, "{\"type\": ", "not valid JSON"},
        {TS_GRAMMAR_JSON_SCHEMA, "{\"items\": {\"enum\": [1, 9007199254740993]}}", "\"enum\""},
        {TS_GRAMMAR_JSON_SCHEMA, "[]", "must be an object"},
        {TS_GRAMMAR_REGEX, "(?=a)", "look-around"},
        {TS_GRAMMAR_REGEX, "a\\", "backslash"},
        {TS_GRAMMAR_REGEX, "\xff", "UTF-8"},
        {TS_GRAMMAR_CHOICES, "[]", "at least one"},
        {TS_GRAMMAR_CHOICES, "[\"a\", 1]", "choice 1"},
        {TS_GRAMMAR_LARK, "start: missing", "missing"},
        {TS_GRAMMAR_LARK, "start: <[333]>", "333"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        ts_grammar *grammar;
        ts_grammar_source source = source_of(cases[i].kind, cases[i].text);
        assert_fails(ts_grammar_compile(TOY.compiler, &source, &grammar), TS_INVALID, cases[i].named);
        assert_null(strchr(ts_error_message(), '\n'));
        assert_null(grammar);
    }
}

/* The text is `start`, then `item` for each number below `count`, with that number and the next, and then `end`. */
static void check_hostile(const char *start, const char *item, int count, const char *end, const char *limit) {
    char *text;
    size_t bytes;
    FILE *file = open_memstream(&text, &bytes);
    fputs(start, file);
    for (int i = 0; i < count; i++) {
        fprintf(file, item, i, i + 1);
    }
    fputs(end, file);
    fclose(file);
    ts_grammar *grammar;
    ts_grammar_source source = source_of(TS_GRAMMAR_JSON_SCHEMA, text);
    assert_fails(ts_grammar_compile(TOY.compiler, &source, &grammar), TS_INVALID, limit);
    free(text);
}

static void a_hostile_schema_meets_a_limit(void **state) {
    (void)state;
    check_hostile("{\"enum\": [", "%d, %d, ", 100000, "0]}", "the limit is 1048576");
    check_hostile("", "{\"items\": ", 200, "", "128");
    check_hostile("{\"$ref\": \"#/$defs/0\", \"$defs\": {", "\"%d\": {\"$ref\": \"#/$defs/%d\"}, ", 5000,
                  "\"5000\": {}}}", "1 MiB of stack");
    check_hostile("{\"type\": \"string\", \"allOf\": [", "{\"pattern\": \"a.{1%d}b\"}, ", 30, "{}]}", "limit of 1 s");
}

static void a_grammar_is_compiled_once_and_outlives_its_place(void **state) {
    (void)state;
    ts_grammar_source source = source_of(TS_GRAMMAR_REGEX, "kept");
    ts_grammar *first = compiled(source);
    ts_grammar *again = compiled(ts_grammar_source_of(first));
    assert_ptr_equal(again, first);
    ts_grammar_release(again);
    for (int32_t token = 0; token < 40; token++) {
        source.gate = (ts_reasoning_gate){true, true, -1, token, -1};
        ts_grammar *other = compiled(source);
        assert_ptr_not_equal(other, first);
        ts_grammar_release(other);
    }
    assert_true(takes(first, "kept[EOS]"));
    ts_grammar_release(first);
}

static void a_model_without_a_tokenizer_is_told_so(void **state) {
    (void)state;
    ts_grammar_compiler *bare;
    assert_ok(ts_grammar_compiler_create(NULL, VOCABULARY, (int32_t[]){END}, 1, &bare));
    assert_false(ts_grammar_compiler_is_usable(bare));
    ts_grammar *grammar;
    assert_ok(ts_grammar_compile(bare, &(ts_grammar_source){0}, &grammar));
    assert_fails(ts_grammar_compile(bare, &(ts_grammar_source){TS_GRAMMAR_JSON_OBJECT}, &grammar), TS_UNSUPPORTED,
                 "tokenizer");
    ts_grammar_compiler_destroy(bare);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_allows_its_own_texts),
        cmocka_unit_test(dates_and_times_are_real_ones),
        cmocka_unit_test(a_request_cannot_add_rules_or_options),
        cmocka_unit_test(reasoning_stays_free),
        cmocka_unit_test(what_cannot_be_enforced_is_refused_by_name),
        cmocka_unit_test(a_hostile_schema_meets_a_limit),
        cmocka_unit_test(a_grammar_is_compiled_once_and_outlives_its_place),
        cmocka_unit_test(a_model_without_a_tokenizer_is_told_so),
    };
    return run_with_llguidance(tests);
}
