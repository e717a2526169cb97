#include "common/text/splitter.h"

#include "common/text/utf8.h"

#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum {
    MAX_PATTERNS = 16,
    REASON_BYTES = 256,
    /* Kimi's pattern keeps a way back for each letter of a word, and the longest word has a whole run's letters. */
    JIT_STACK_START_BYTES = 32 << 10,
    JIT_STACK_MAX_BYTES = 16 << 20,
    /* What one match may cost: PCRE2's usual limit, and enough besides to back out of a text-long run of spaces. */
    MATCH_STEPS = 10000000,
    MATCH_STEPS_PER_BYTE = 16,
};

struct ts_splitter {
    int count;
    pcre2_code *patterns[MAX_PATTERNS];
};

struct ts_splitting {
    const ts_splitter *splitter;
    ts_piece_taker *take;
    void *context;
    pcre2_match_data *match;
    pcre2_match_context *limits;
    pcre2_jit_stack *stack; /* NULL where PCRE2 has no JIT */
};

static const char *describe(int code, PCRE2_UCHAR reason[REASON_BYTES]) {
    pcre2_get_error_message(code, reason, REASON_BYTES);
    return (const char *)reason;
}

ts_status ts_splitter_create(ts_splitter **out) {
    *out = calloc(1, sizeof **out);
    return *out != NULL ? TS_OK : TS_FAIL(TS_EXHAUSTED, "out of memory for the tokenizer's patterns");
}

void ts_splitter_destroy(ts_splitter *splitter) {
    for (int i = 0; splitter != NULL && i < splitter->count; i++) {
        pcre2_code_free(splitter->patterns[i]);
    }
    free(splitter);
}

ts_status ts_splitter_add(ts_splitter *splitter, const char *pattern, const char *origin) {
    if (splitter->count == MAX_PATTERNS) {
        return TS_FAIL(TS_UNSUPPORTED, "%s: splits text by more than %d patterns", origin, MAX_PATTERNS);
    }
    int code = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *compiled =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_UCP, &code, &offset, NULL);
    if (compiled == NULL) {
        PCRE2_UCHAR reason[REASON_BYTES];
        return TS_FAIL(TS_UNSUPPORTED, "%s: PCRE2 refuses the tokenizer's pattern: %s", origin, describe(code, reason));
    }
    /* If this fails, PCRE2 interprets the pattern instead. */
    pcre2_jit_compile(compiled, PCRE2_JIT_COMPLETE);
    splitter->patterns[splitter->count++] = compiled;
    return TS_OK;
}

ts_status ts_splitting_create(const ts_splitter *splitter, ts_piece_taker *take, void *context, ts_splitting **out) {
    ts_splitting *splitting = *out = malloc(sizeof *splitting);
    if (splitting != NULL) {
        *splitting = (ts_splitting){.splitter = splitter,
                                    .take = take,
                                    .context = context,
                                    .match = pcre2_match_data_create(1, NULL),
                                    .limits = pcre2_match_context_create(NULL),
                                    .stack = pcre2_jit_stack_create(JIT_STACK_START_BYTES, JIT_STACK_MAX_BYTES, NULL)};
    }
    if (splitting == NULL || splitting->match == NULL || splitting->limits == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for splitting text");
    }
    pcre2_jit_stack_assign(splitting->limits, NULL, splitting->stack);
    return TS_OK;
}

void ts_splitting_destroy(ts_splitting *splitting) {
    if (splitting == NULL) {
        return;
    }
    pcre2_jit_stack_free(splitting->stack);
    pcre2_match_context_free(splitting->limits);
    pcre2_match_data_free(splitting->match);
    free(splitting);
}

static ts_status split(ts_splitting *splitting, int level, const char *text, size_t bytes) {
    if (bytes == 0) {
        return TS_OK;
    }
    if (level == splitting->splitter->count) {
        return splitting->take(splitting->context, text, bytes);
    }
    size_t given = 0;
    for (size_t from = 0; from < bytes;) {
        int code = pcre2_match(splitting->splitter->patterns[level], (PCRE2_SPTR)text, bytes, from, PCRE2_NO_UTF_CHECK,
                               splitting->match, splitting->limits);
        if (code == PCRE2_ERROR_NOMATCH) {
            break;
        }
        if (code < 0) {
            PCRE2_UCHAR reason[REASON_BYTES];
            return TS_FAIL(TS_INTERNAL, "the tokenizer's pattern failed in PCRE2: %s", describe(code, reason));
        }
        /* Copied, because the next level overwrites them. */
        size_t start = pcre2_get_ovector_pointer(splitting->match)[0];
        size_t end = pcre2_get_ovector_pointer(splitting->match)[1];
        TS_TRY(split(splitting, level + 1, text + given, start - given));
        TS_TRY(split(splitting, level + 1, text + start, end - start));
        given = end;
        from = end + (start == end && end < bytes ? ts_utf8_read(text + end, bytes - end).bytes : 0);
    }
    return split(splitting, level + 1, text + given, bytes - given);
}

ts_status ts_splitting_run(ts_splitting *splitting, const char *text, size_t bytes) {
    uint64_t steps = MATCH_STEPS + (uint64_t)bytes * MATCH_STEPS_PER_BYTE;
    pcre2_set_match_limit(splitting->limits, steps < UINT32_MAX ? (uint32_t)steps : UINT32_MAX);
    return split(splitting, 0, text, bytes);
}
