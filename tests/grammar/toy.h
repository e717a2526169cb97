/* A small vocabulary for the grammar tests: each byte as its own id, a few merged tokens, and added ones. */
#ifndef TS_TESTS_GRAMMAR_TOY_H
#define TS_TESTS_GRAMMAR_TOY_H

#include "common/grammar/grammar.h"
#include "common/grammar/llguidance.h"
#include "tests/unit/fixtures.h"

#include <string.h>

enum {
    OPEN_BRACE_QUOTE = 256,
    QUOTE_COLON,
    TWO_LINE_BREAKS,
    AB,

    END = 300,
    OTHER_END,
    THINK,
    END_THINK,
    CALL,
    VOCABULARY = 333, /* Some ids have no name, and the last word of a mask is not full. */
};

typedef struct toy {
    void *folder;
    ts_tokenizer *tokenizer;
    ts_grammar_compiler *compiler;
} toy;

static toy TOY;

static inline int open_toy(void **state) {
    (void)state;
    assert_int_equal(enter_scratch_folder(&TOY.folder), 0);
    write_ranks((const char *const[]){"{\"", "\":", "\n\n", "ab"}, 4, "\n");
    write_text("tokenizer_config.json", "{\"eos_token\": \"[EOS]\", \"added_tokens_decoder\": {"
                                        "\"300\": {\"content\": \"[EOS]\", \"special\": true},"
                                        "\"301\": {\"content\": \"[EOT]\", \"special\": true},"
                                        "\"302\": {\"content\": \"<think>\", \"special\": false},"
                                        "\"303\": {\"content\": \"</think>\", \"special\": false},"
                                        "\"304\": {\"content\": \"<call>\", \"special\": false}}}");
    assert_ok(ts_tokenizer_open(".", &TOY.tokenizer));
    assert_ok(ts_grammar_compiler_create(TOY.tokenizer, VOCABULARY, (int32_t[]){OTHER_END}, 1, &TOY.compiler));
    return 0;
}

static inline int close_toy(void **state) {
    (void)state;
    ts_grammar_compiler_destroy(TOY.compiler);
    ts_tokenizer_close(TOY.tokenizer);
    return leave_scratch_folder(&TOY.folder);
}

static inline ts_grammar_source source_of(ts_grammar_kind kind, const char *text) {
    return (ts_grammar_source){kind, text, strlen(text)};
}

/* The caller releases it. */
static inline ts_grammar *compiled(ts_grammar_source source) {
    ts_grammar *grammar;
    assert_ok(ts_grammar_compile(TOY.compiler, &source, &grammar));
    return grammar;
}

/* For main to return: 77, a skip, if llguidance is missing. */
#define run_with_llguidance(tests)                                                                                     \
    (ts_llguidance_load(&(const ts_llguidance *){NULL}) == TS_OK ? cmocka_run_group_tests(tests, open_toy, close_toy)  \
                                                                 : (print_message("%s\n", ts_error_message()), 77))

#endif
