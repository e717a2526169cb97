/* utf8proc decomposes and composes. The marks are put in order here, because its own sort takes quadratic time on a
 * long run of them, which any prompt may hold. */
#include "common/text/nfc.h"

#include "common/text/utf8.h"

#include <stdlib.h>
#include <utf8proc.h>

enum {
    LONGEST_DECOMPOSITION = 4,
    /* A vowel that composes with nothing. utf8proc 2.8 takes it for a syllable's empty ending and drops it. */
    HANGUL_O_YAE = 0x11a7,
};

typedef struct mark {
    int32_t code;
    int combining_class;
    size_t place;
} mark;

static int combining_class(int32_t code) {
    return utf8proc_get_property(code)->combining_class;
}

static int compare_marks(const void *left, const void *right) {
    const mark *a = left;
    const mark *b = right;
    if (a->combining_class != b->combining_class) {
        return a->combining_class - b->combining_class;
    }
    return (a->place > b->place) - (a->place < b->place);
}

static ts_status sort_marks(int32_t *codes, size_t count) {
    mark *marks = malloc(count * sizeof *marks);
    if (marks == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for normalising text");
    }
    for (size_t i = 0; i < count; i++) {
        marks[i] = (mark){codes[i], combining_class(codes[i]), i};
    }
    qsort(marks, count, sizeof *marks, compare_marks);
    for (size_t i = 0; i < count; i++) {
        codes[i] = marks[i].code;
    }
    free(marks);
    return TS_OK;
}

/* Moves the decomposed characters of `held` to `out`, ordered and composed. */
static ts_status compose(ts_buffer *held, ts_buffer *out) {
    TS_TRY(ts_buffer_reserve(held, 1)); /* for the terminator that utf8proc writes */
    int32_t *codes = held->data;
    size_t count = held->bytes / sizeof *codes;
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && combining_class(codes[end]) != 0) {
            end++;
        }
        if (end - start > 1) {
            TS_TRY(sort_marks(codes + start, end - start));
        }
    }
    held->bytes = 0;
    utf8proc_ssize_t bytes = utf8proc_reencode(codes, (utf8proc_ssize_t)count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    if (bytes < 0) {
        return TS_FAIL(TS_INTERNAL, "utf8proc cannot normalise the text: %s", utf8proc_errmsg(bytes));
    }
    return ts_buffer_append(out, codes, (size_t)bytes);
}

static ts_status normalise(const char *text, size_t bytes, ts_buffer *held, ts_buffer *out) {
    for (size_t at = 0; at < bytes;) {
        ts_utf8_character character = ts_utf8_read(text + at, bytes - at);
        at += character.bytes;
        /* Neither joins what stands before it. */
        if (character.code < 0x80 || character.code == HANGUL_O_YAE) {
            TS_TRY(compose(held, out));
        }
        int32_t parts[LONGEST_DECOMPOSITION];
        utf8proc_ssize_t count =
            utf8proc_decompose_char(character.code, parts, LONGEST_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
        if (count < 1 || count > LONGEST_DECOMPOSITION) {
            return TS_FAIL(TS_INTERNAL, "utf8proc cannot decompose a character of the text");
        }
        TS_TRY(ts_buffer_append(held, parts, (size_t)count * sizeof *parts));
    }
    return compose(held, out);
}

ts_status ts_nfc(const char *text, size_t bytes, ts_buffer *out) {
    ts_buffer held = {0};
    out->bytes = 0;
    ts_status status = normalise(text, bytes, &held, out);
    ts_buffer_free(&held);
    return status;
}
