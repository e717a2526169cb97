#include "common/text/commit.h"

#include "common/base/buffer.h"
#include "common/text/utf8.h"

#include <stdlib.h>
#include <string.h>

static const char REPLACEMENT[] = "\xef\xbf\xbd";

/* Finds one stop string in text that arrives a byte at a time, by Knuth, Morris and Pratt's method. */
typedef struct stop_matcher {
    char text[TS_MAX_STOP_STRING_BYTES];
    /* For a match of i + 1 bytes: the longest shorter prefix that also ends there. */
    uint16_t fallback[TS_MAX_STOP_STRING_BYTES];
    size_t bytes;
    size_t matched; /* the longest prefix that ends the text so far */
    bool in_reasoning_too;
    /* A ring over the bytes that it has been fed: those of a special token's spelling are not in the text. */
    bool hidden[TS_MAX_STOP_STRING_BYTES];
    size_t fed;
} stop_matcher;

typedef enum phase {
    BEFORE_REASONING, /* nothing but line breaks has come */
    IN_REASONING,
    AFTER_REASONING, /* nothing but line breaks has come since */
    IN_ANSWER,
} phase;

struct ts_commit {
    const ts_tokenizer *tokenizer;
    int max_tokens, min_tokens;
    ts_buffer final_tokens; /* int32_t: the end tokens that apply, and the stop tokens */

    int token_count;
    ts_finish finish;
    ts_buffer tokens, logprobs; /* since the last drain */
    ts_buffer undecoded;        /* between tokens, the start of a character */
    ts_buffer text;             /* whole characters */
    size_t drained_bytes;       /* at the front of the text, which the last chunk still points to */

    phase phase;
    int32_t think_begin, think_end;
    int stop_found; /* an index, or -1 */
    size_t stop_count;
    stop_matcher stops[];
};

static ts_status check_rules(const ts_commit_rules *rules) {
    if (rules->max_tokens < 1) {
        return TS_FAIL(TS_INVALID, "max_tokens must be at least 1, not %d", rules->max_tokens);
    }
    if (rules->stop_token_count > TS_MAX_STOP_TOKENS) {
        return TS_FAIL(TS_INVALID, "stop_token_ids has %zu ids; the limit is %d", rules->stop_token_count,
                       TS_MAX_STOP_TOKENS);
    }
    if (rules->stop_string_count > TS_MAX_STOP_STRINGS) {
        return TS_FAIL(TS_INVALID, "stop has %zu strings; the limit is %d", rules->stop_string_count,
                       TS_MAX_STOP_STRINGS);
    }
    if (rules->stop_string_count > 0 && rules->tokenizer == NULL) {
        return TS_FAIL(TS_INVALID, "stop strings need a tokenizer, and this model has none");
    }
    for (size_t i = 0; i < rules->stop_string_count; i++) {
        size_t bytes = rules->stop_string_bytes[i];
        if (bytes == 0 || bytes > TS_MAX_STOP_STRING_BYTES) {
            return TS_FAIL(TS_INVALID, "stop string %zu has %zu bytes; it must have from 1 to %d", i + 1, bytes,
                           TS_MAX_STOP_STRING_BYTES);
        }
        if (ts_utf8_valid_bytes(rules->stop_strings[i], bytes) != bytes) {
            return TS_FAIL(TS_INVALID, "stop string %zu is not valid UTF-8", i + 1);
        }
    }
    return TS_OK;
}

/* The length of the match after one more byte. */
static size_t advance(const stop_matcher *stop, size_t matched, char byte) {
    while (matched > 0 && (matched == stop->bytes || stop->text[matched] != byte)) {
        matched = stop->fallback[matched - 1];
    }
    return matched + (stop->text[matched] == byte);
}

static void prepare_stop(stop_matcher *stop, const char *text, size_t bytes) {
    stop->bytes = bytes;
    memcpy(stop->text, text, stop->bytes);
    for (size_t i = 1; i < stop->bytes; i++) {
        stop->fallback[i] = (uint16_t)advance(stop, stop->fallback[i - 1], text[i]);
    }
}

static ts_status gather_final_tokens(const ts_commit_rules *rules, ts_buffer *out) {
    TS_TRY(ts_buffer_append(out, rules->stop_tokens, rules->stop_token_count * sizeof(int32_t)));
    if (rules->ignore_end_tokens) {
        return TS_OK;
    }
    if (rules->tokenizer != NULL) {
        const int32_t *ids;
        size_t count = (size_t)ts_tokenizer_end_tokens(rules->tokenizer, &ids);
        TS_TRY(ts_buffer_append(out, ids, count * sizeof(int32_t)));
    }
    return ts_buffer_append(out, rules->end_tokens, rules->end_token_count * sizeof(int32_t));
}

static void find_phase(ts_commit *commit, const ts_commit_rules *rules) {
    commit->phase = IN_ANSWER;
    if (!rules->is_chat || rules->tokenizer == NULL) {
        return;
    }
    commit->think_begin = ts_tokenizer_find_added(rules->tokenizer, TS_THINK_BEGIN, strlen(TS_THINK_BEGIN));
    commit->think_end = ts_tokenizer_find_added(rules->tokenizer, TS_THINK_END, strlen(TS_THINK_END));
    if (commit->think_end >= 0) {
        commit->phase = rules->in_reasoning ? IN_REASONING : BEFORE_REASONING;
    }
}

ts_status ts_commit_create(const ts_commit_rules *rules, ts_commit **out) {
    *out = NULL;
    TS_TRY(check_rules(rules));
    ts_commit *commit = calloc(1, sizeof *commit + rules->stop_string_count * sizeof(stop_matcher));
    if (commit == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a request");
    }
    commit->tokenizer = rules->tokenizer;
    commit->max_tokens = rules->max_tokens;
    commit->min_tokens = rules->min_tokens;
    commit->stop_count = rules->stop_string_count;
    commit->stop_found = -1;
    find_phase(commit, rules);
    for (size_t i = 0; i < commit->stop_count; i++) {
        prepare_stop(&commit->stops[i], rules->stop_strings[i], rules->stop_string_bytes[i]);
        commit->stops[i].in_reasoning_too =
            ts_tokenizer_find_added(rules->tokenizer, rules->stop_strings[i], rules->stop_string_bytes[i]) >= 0;
    }
    ts_status status = gather_final_tokens(rules, &commit->final_tokens);
    if (status != TS_OK) {
        ts_commit_destroy(commit);
        return status;
    }
    *out = commit;
    return TS_OK;
}

ts_status ts_commit_create_decoder(const ts_tokenizer *tokenizer, ts_commit **out) {
    ts_commit_rules rules = {.tokenizer = tokenizer, .max_tokens = INT32_MAX, .ignore_end_tokens = true};
    return ts_commit_create(&rules, out);
}

void ts_commit_destroy(ts_commit *commit) {
    if (commit == NULL) {
        return;
    }
    ts_buffer_free(&commit->final_tokens);
    ts_buffer_free(&commit->tokens);
    ts_buffer_free(&commit->logprobs);
    ts_buffer_free(&commit->undecoded);
    ts_buffer_free(&commit->text);
    free(commit);
}

static void drop_drained_text(ts_commit *commit) {
    ts_buffer_drop_front(&commit->text, commit->drained_bytes);
    commit->drained_bytes = 0;
}

static bool is_final_token(const ts_commit *commit, int32_t token) {
    const int32_t *ids = commit->final_tokens.data;
    for (size_t i = 0; i < commit->final_tokens.bytes / sizeof *ids; i++) {
        if (ids[i] == token) {
            return true;
        }
    }
    return false;
}

/* Moves whole characters to the text. A cut one waits for more bytes, unless no more will come. */
static ts_status decode(ts_commit *commit) {
    const char *bytes = commit->undecoded.data;
    size_t at = 0;
    while (at < commit->undecoded.bytes) {
        ts_utf8_character character = ts_utf8_read(bytes + at, commit->undecoded.bytes - at);
        if (character.code == TS_UTF8_CUT && commit->finish == TS_FINISH_NONE) {
            break;
        }
        TS_TRY(character.code < 0 ? ts_buffer_append(&commit->text, REPLACEMENT, strlen(REPLACEMENT))
                                  : ts_buffer_append(&commit->text, bytes + at, character.bytes));
        at += character.bytes;
    }
    ts_buffer_drop_front(&commit->undecoded, at);
    return TS_OK;
}

/* How much of the text its match so far takes up. */
static size_t shown_bytes(const stop_matcher *stop) {
    size_t shown = 0;
    for (size_t back = 1; back <= stop->matched; back++) {
        shown += !stop->hidden[(stop->fed - back) % TS_MAX_STOP_STRING_BYTES];
    }
    return shown;
}

/* `end` is the length of the text up to and including this byte. */
static void feed(ts_commit *commit, stop_matcher *stop, char byte, bool hidden, size_t end) {
    stop->hidden[stop->fed++ % TS_MAX_STOP_STRING_BYTES] = hidden;
    stop->matched = advance(stop, stop->matched, byte);
    if (stop->matched == stop->bytes && commit->token_count <= commit->min_tokens) {
        stop->matched = stop->fallback[stop->bytes - 1];
    }
    if (stop->matched == stop->bytes && (commit->stop_found < 0 || end - shown_bytes(stop) < commit->text.bytes)) {
        commit->text.bytes = end - shown_bytes(stop);
        commit->finish = TS_FINISH_STOP;
        commit->stop_found = (int)(stop - commit->stops);
    }
}

/* Moves the phase past a token whose text starts at `from`, and gives where the answer's part of that text starts. */
static size_t pass_reasoning(ts_commit *commit, int32_t token, size_t from) {
    const char *text = commit->text.data;
    if (commit->phase == BEFORE_REASONING && token == commit->think_begin) {
        commit->phase = IN_REASONING;
        for (size_t i = 0; i < commit->stop_count; i++) {
            commit->stops[i].matched = 0;
        }
    }
    if (commit->phase == IN_REASONING) {
        commit->phase = token == commit->think_end ? AFTER_REASONING : IN_REASONING;
        return commit->text.bytes;
    }
    size_t first = from;
    while (first < commit->text.bytes && text[first] == '\n') {
        first++;
    }
    size_t start = commit->phase == AFTER_REASONING ? first : from;
    commit->phase = first < commit->text.bytes ? IN_ANSWER : commit->phase;
    return start;
}

/* The spelling of a token that adds no text though the output goes on; otherwise it has no bytes. */
static const char *hidden_spelling(const ts_commit *commit, int32_t token, size_t *bytes) {
    ts_tokenizer_piece(commit->tokenizer, token, bytes);
    if (*bytes > 0 || commit->finish == TS_FINISH_STOP) {
        *bytes = 0;
        return NULL;
    }
    return ts_tokenizer_spelling(commit->tokenizer, token, bytes);
}

/* Scans the token's text, from `from` on. A match cannot reach into drained text, since a drain holds back every
 * partial one. */
static void cut_at_stop_string(ts_commit *commit, int32_t token, size_t from) {
    if (commit->stop_count == 0) {
        return;
    }
    const char *text = commit->text.data;
    size_t end = commit->text.bytes;
    bool was_reasoning = commit->phase == IN_REASONING;
    size_t answer_from = pass_reasoning(commit, token, from);
    size_t spelled_bytes;
    const char *spelling = hidden_spelling(commit, token, &spelled_bytes);
    for (stop_matcher *stop = commit->stops; stop < commit->stops + commit->stop_count; stop++) {
        for (size_t at = stop->in_reasoning_too ? from : answer_from; at < end; at++) {
            feed(commit, stop, text[at], false, at + 1);
        }
        bool sees_spelling = spelled_bytes > 0 && (stop->in_reasoning_too || !was_reasoning) &&
                             memmem(stop->text, stop->bytes, spelling, spelled_bytes) != NULL;
        for (size_t at = 0; sees_spelling && at < spelled_bytes; at++) {
            feed(commit, stop, spelling[at], true, end);
        }
    }
}

ts_status ts_commit_push(ts_commit *commit, int32_t token, float logprob) {
    if (commit->finish != TS_FINISH_NONE) {
        return TS_OK;
    }
    TS_TRY(ts_buffer_append(&commit->tokens, &token, sizeof token));
    TS_TRY(ts_buffer_append(&commit->logprobs, &logprob, sizeof logprob));
    commit->token_count++;
    if (is_final_token(commit, token)) {
        commit->finish = TS_FINISH_STOP;
    } else if (commit->tokenizer != NULL) {
        size_t bytes = 0;
        const char *piece = ts_tokenizer_piece(commit->tokenizer, token, &bytes);
        TS_TRY(ts_buffer_append(&commit->undecoded, piece, bytes));
    }
    if (commit->finish == TS_FINISH_NONE && commit->token_count == commit->max_tokens) {
        commit->finish = TS_FINISH_LENGTH;
    }
    drop_drained_text(commit);
    size_t scanned = commit->text.bytes;
    TS_TRY(decode(commit));
    cut_at_stop_string(commit, token, scanned);
    return TS_OK;
}

ts_commit_chunk ts_commit_drain(ts_commit *commit) {
    drop_drained_text(commit);
    /* A stop string starts with a whole character, so what is held back does too. */
    size_t held = 0;
    for (size_t i = 0; commit->finish == TS_FINISH_NONE && i < commit->stop_count; i++) {
        size_t shown = shown_bytes(&commit->stops[i]);
        held = shown > held ? shown : held;
    }
    commit->drained_bytes = commit->text.bytes - held;
    ts_commit_chunk chunk = {.tokens = commit->tokens.data,
                             .logprobs = commit->logprobs.data,
                             .token_count = commit->tokens.bytes / sizeof(int32_t),
                             .text = commit->text.data != NULL ? commit->text.data : "",
                             .text_bytes = commit->drained_bytes};
    commit->tokens.bytes = 0;
    commit->logprobs.bytes = 0;
    return chunk;
}

size_t ts_commit_final_tokens(const ts_commit *commit, const int32_t **ids) {
    *ids = commit->final_tokens.data;
    return commit->final_tokens.bytes / sizeof **ids;
}

ts_finish ts_commit_finish(const ts_commit *commit) {
    return commit->finish;
}

int ts_commit_stop_string(const ts_commit *commit) {
    return commit->stop_found;
}

int ts_commit_token_count(const ts_commit *commit) {
    return commit->token_count;
}
