/* The commit routine, fed in runs of any length, against a model that decodes the whole text again after each token. */
#include "common/text/commit.h"
#include "tests/property/property.h"

#include <stdio.h>
#include <string.h>

enum {
    MAX_TOKENS = 40,
    MAX_TEXT_BYTES = MAX_TOKENS * 32,
    MAX_STOPS = 4,
};

/* Few letters, so that stop strings overlap themselves and each other; and characters cut at every byte. */
static const char *const MERGED[] = {"ab",           "aab",      "abab",     "ba a",         "é",          "你",
                                     "你好",         "\xe4\xbd", "\xa0\xe5", "\xa5\xbd",     "\xa0 a\xe4", "😀",
                                     "\xf0\x9f",     "\x98\x80", "a\xf0",    "\xef\xbf\xbd", "한",         "\xed\xa0",
                                     "\xe0\x80\x80", "\xf4\x90", "\xf0\x8f"};
static const unsigned char BYTES[] = {'a', 'a', 'a', 'b', 'b', ' ', 0, 0xc3, 0xa9, 0xe4, 0xbd, 0xa0, 0x80, 0xc0, 0xff};

enum {
    END_TOKEN = 256 + COUNT(MERGED), /* the tokenizer's own */
    ADDED_TOKEN,
    SPECIAL_TOKEN,
    MODEL_END_TOKEN,
    PADDING_TOKEN = 5000,
};

static ts_tokenizer *tokenizer;

typedef struct text {
    size_t bytes;
    char data[MAX_TEXT_BYTES];
} text;

static void append(text *to, const void *data, size_t bytes) {
    HOLDS(to->bytes + bytes <= sizeof to->data);
    memcpy(to->data + to->bytes, data, bytes);
    to->bytes += bytes;
}

static void append_piece(text *to, int32_t token) {
    if (token < 256) {
        append(to, &(unsigned char){(unsigned char)token}, 1);
    } else if (token < END_TOKEN || token == ADDED_TOKEN) {
        const char *piece = token == ADDED_TOKEN ? "<a>" : MERGED[token - 256];
        append(to, piece, strlen(piece));
    }
}

/* ---- The model ---- */

/* Unicode's table of well-formed UTF-8: the range of each byte. */
static const struct {
    size_t bytes;
    unsigned char lowest[4], highest[4];
} FORMS[] = {
    {1, {0x00}, {0x7f}},
    {2, {0xc2, 0x80}, {0xdf, 0xbf}},
    {3, {0xe0, 0xa0, 0x80}, {0xe0, 0xbf, 0xbf}},
    {3, {0xe1, 0x80, 0x80}, {0xec, 0xbf, 0xbf}},
    {3, {0xed, 0x80, 0x80}, {0xed, 0x9f, 0xbf}},
    {3, {0xee, 0x80, 0x80}, {0xef, 0xbf, 0xbf}},
    {4, {0xf0, 0x90, 0x80, 0x80}, {0xf0, 0xbf, 0xbf, 0xbf}},
    {4, {0xf1, 0x80, 0x80, 0x80}, {0xf3, 0xbf, 0xbf, 0xbf}},
    {4, {0xf4, 0x80, 0x80, 0x80}, {0xf4, 0x8f, 0xbf, 0xbf}},
};

/* How many of the bytes are the start of one character, and whether they are all of it. */
static size_t character_bytes(const char *data, size_t bytes, bool *whole) {
    const unsigned char *at = (const unsigned char *)data;
    for (size_t form = 0; form < COUNT(FORMS); form++) {
        size_t i = 0;
        while (i < FORMS[form].bytes && i < bytes && at[i] >= FORMS[form].lowest[i] &&
               at[i] <= FORMS[form].highest[i]) {
            i++;
        }
        if (i > 0) {
            *whole = i == FORMS[form].bytes;
            return i;
        }
    }
    *whole = false;
    return 0;
}

/* Unless the text has `ended`, a character that is cut by its end is left out. */
static void decode(const char *raw, size_t bytes, bool ended, text *out) {
    out->bytes = 0;
    for (size_t at = 0; at < bytes;) {
        bool whole;
        size_t length = character_bytes(raw + at, bytes - at, &whole);
        if (whole) {
            append(out, raw + at, length);
        } else if (ended || at + length < bytes) {
            append(out, "\xef\xbf\xbd", 3);
        }
        at += length > 0 ? length : 1;
    }
}

static bool is_among(int32_t token, const int32_t *list, size_t count) {
    return count > 0 && (list[0] == token || is_among(token, list + 1, count - 1));
}

/* Where the first stop string starts, or else the end. Unless `whole`, one may also run past the end. */
static size_t find_stop(const ts_commit_rules *rules, const text *searched, bool whole) {
    for (size_t at = 0; at < searched->bytes; at++) {
        for (size_t i = 0; i < rules->stop_string_count; i++) {
            size_t left = searched->bytes - at;
            size_t bytes = rules->stop_string_bytes[i];
            if ((bytes <= left || !whole) &&
                memcmp(searched->data + at, rules->stop_strings[i], bytes < left ? bytes : left) == 0) {
                return at;
            }
        }
    }
    return searched->bytes;
}

typedef struct result {
    int tokens;
    ts_finish finish;
    bool by_stop_string;
    text shown; /* all that may have been sent so far */
} result;

static void model(const ts_commit_rules *rules, const int32_t *tokens, int count, result *out) {
    text raw = {0};
    *out = (result){0};
    while (out->tokens < count && out->finish == TS_FINISH_NONE) {
        int32_t token = tokens[out->tokens++];
        bool ends = (token == END_TOKEN || token == MODEL_END_TOKEN) && !rules->ignore_end_tokens;
        if (ends || is_among(token, rules->stop_tokens, rules->stop_token_count)) {
            out->finish = TS_FINISH_STOP;
        } else {
            append_piece(&raw, token);
            out->finish = out->tokens == rules->max_tokens ? TS_FINISH_LENGTH : TS_FINISH_NONE;
        }
        decode(raw.data, raw.bytes, out->finish != TS_FINISH_NONE, &out->shown);
        out->by_stop_string = find_stop(rules, &out->shown, true) < out->shown.bytes;
        out->finish = out->by_stop_string ? TS_FINISH_STOP : out->finish;
    }
    out->shown.bytes = find_stop(rules, &out->shown, out->finish != TS_FINISH_NONE);
}

/* ---- Cases ---- */

static int32_t roll_token(dice *random, bool letters_only) {
    if (one_in(random, 25)) {
        return one_in(random, 5) ? PADDING_TOKEN : roll(random, END_TOKEN, MODEL_END_TOKEN);
    }
    return one_in(random, 2) ? BYTES[roll(random, 0, letters_only ? 4 : COUNT(BYTES) - 1)]
                             : 256 + roll(random, 0, letters_only ? 2 : COUNT(MERGED) - 1);
}

/* Some characters of the stream's own text, at times with one more, which makes a near miss. */
static void roll_stop(dice *random, const int32_t *tokens, text *out) {
    text raw = {0};
    for (int i = 0; i < MAX_TOKENS; i++) {
        append_piece(&raw, tokens[i]);
    }
    text all;
    decode(raw.data, raw.bytes, true, &all);
    out->bytes = 0;
    size_t start = (size_t)roll(random, 0, (int)all.bytes);
    for (size_t at = 0, left = (size_t)roll(random, 1, 9); at < all.bytes && left > 0;) {
        bool whole;
        size_t length = character_bytes(all.data + at, all.bytes - at, &whole);
        if (at >= start) {
            append(out, all.data + at, length);
            left--;
        }
        at += length;
    }
    if (out->bytes == 0 || one_in(random, 2)) {
        append(out, "b", 1);
    }
}

static void check_chunk(ts_commit_chunk chunk, const int32_t *tokens, result *so_far) {
    for (size_t i = 0; i < chunk.token_count; i++, so_far->tokens++) {
        HOLDS(chunk.tokens[i] == tokens[so_far->tokens] && chunk.logprobs[i] == -(float)so_far->tokens);
    }
    text repaired;
    decode(chunk.text, chunk.text_bytes, true, &repaired);
    HOLDS(repaired.bytes == chunk.text_bytes && memcmp(repaired.data, chunk.text, chunk.text_bytes) == 0);
    append(&so_far->shown, chunk.text, chunk.text_bytes);
}

static int by_stop_string, by_token, by_length;

static void commit_in_runs(dice *random, const ts_commit_rules *rules, const int32_t *tokens) {
    ts_commit *commit;
    HOLDS(ts_commit_create(rules, &commit) == TS_OK);
    result so_far = {0};
    result expected = {0};
    int longest_run = one_in(random, 4) ? MAX_TOKENS : roll(random, 1, 8);
    for (int pushed = 0; pushed < MAX_TOKENS;) {
        for (int run = roll(random, 0, longest_run); run > 0 && pushed < MAX_TOKENS; run--, pushed++) {
            HOLDS(ts_commit_push(commit, tokens[pushed], -(float)pushed) == TS_OK);
        }
        check_chunk(ts_commit_drain(commit), tokens, &so_far);
        if (expected.finish == TS_FINISH_NONE) {
            model(rules, tokens, pushed, &expected);
        }
        HOLDS(ts_commit_finish(commit) == expected.finish);
        HOLDS(ts_commit_token_count(commit) == expected.tokens && so_far.tokens == expected.tokens);
        HOLDS(so_far.shown.bytes == expected.shown.bytes);
        HOLDS(memcmp(so_far.shown.data, expected.shown.data, so_far.shown.bytes) == 0);
    }
    ts_commit_destroy(commit);
    by_stop_string += expected.by_stop_string;
    by_token += expected.finish == TS_FINISH_STOP && !expected.by_stop_string;
    by_length += expected.finish == TS_FINISH_LENGTH;
}

static void commit_against_the_model(dice *random) {
    bool letters_only = one_in(random, 3);
    int32_t tokens[MAX_TOKENS];
    for (int i = 0; i < MAX_TOKENS; i++) {
        tokens[i] = roll_token(random, letters_only);
    }
    text stops[MAX_STOPS];
    const char *stop_strings[MAX_STOPS];
    size_t stop_bytes[MAX_STOPS];
    int32_t stop_tokens[MAX_STOPS];
    for (int i = 0; i < MAX_STOPS; i++) {
        roll_stop(random, tokens, &stops[i]);
        stop_strings[i] = stops[i].data;
        stop_bytes[i] = stops[i].bytes;
        stop_tokens[i] = roll_token(random, false);
    }
    ts_commit_rules rules = {.tokenizer = tokenizer,
                             .end_tokens = &(int32_t){MODEL_END_TOKEN},
                             .end_token_count = 1,
                             .stop_tokens = stop_tokens,
                             .stop_strings = stop_strings,
                             .stop_string_bytes = stop_bytes};
    rules.max_tokens = roll(random, 1, MAX_TOKENS);
    rules.ignore_end_tokens = one_in(random, 3);
    rules.stop_token_count = (size_t)(one_in(random, 3) ? roll(random, 1, MAX_STOPS) : 0);
    rules.stop_string_count = (size_t)roll(random, 0, MAX_STOPS);
    commit_in_runs(random, &rules, tokens);
}

static void any_runs_give_the_models_result(void **state) {
    (void)state;
    char config[256];
    snprintf(config, sizeof config,
             "{\"added_tokens_decoder\": {\"%d\": {\"content\": \"<|im_end|>\", \"special\": true},"
             " \"%d\": {\"content\": \"<a>\"}}}",
             END_TOKEN, ADDED_TOKEN);
    write_text("tokenizer_config.json", config);
    write_ranks(MERGED, COUNT(MERGED), "\n");
    assert_ok(ts_tokenizer_open(".", &tokenizer));
    try_cases(10000, commit_against_the_model);
    ts_tokenizer_close(tokenizer);
    assert_true(by_stop_string >= 1000 && by_token >= 1000 && by_length >= 1000);
}

int main(int argc, char **argv) {
    choose_seed(argc, argv);
    const struct CMUnitTest tests[] = {scratch_test(any_runs_give_the_models_result)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
