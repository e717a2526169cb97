#include "common/text/respell.h"

#include "common/base/affixes.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

static bool is_among(char character, const char *set) {
    return character != '\0' && strchr(set, character) != NULL;
}

static bool opens_common_group(const char *at) {
    static const char *const OPENINGS[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    for (size_t i = 0; i < sizeof OPENINGS / sizeof *OPENINGS; i++) {
        if (ts_starts_with(at, OPENINGS[i])) {
            return true;
        }
    }
    return !is_among(at[1], "?*");
}

/* How many bytes at `at`, which is no escape, the engines disagree about; 0 if they agree. */
static size_t disputed_bytes(const char *at, bool in_class) {
    if (in_class) {
        return ts_starts_with(at, "&&") ? 2 : *at == '[';
    }
    if (*at == '(') {
        return opens_common_group(at) ? 0 : 3;
    }
    if (*at == '{') {
        /* Oniguruma reads {,3} as a count, {1,3}+ as a repeat of a repeat, and {3}? as an optional one. */
        size_t count = strspn(at + 1, "0123456789,");
        bool again = at[1 + count] == '}' && is_among(at[2 + count], "+?");
        return again ? count + 3 : at[1] == ',' ? 2 : 0;
    }
    return ts_starts_with(at, "[]") || ts_starts_with(at, "[^]") ? 2 : is_among(*at, "^$");
}

static ts_status append_text(ts_buffer *out, const char *text) {
    return ts_buffer_append(out, text, strlen(text));
}

/* Sets `bytes` to the escape's length, or to 0 if it is not supported. */
static ts_status respell_escape(const char *at, size_t *bytes, ts_buffer *out) {
    *bytes = 2;
    if (is_among(at[1], "sS")) {
        /* PCRE2 counts U+180E in \s. */
        return append_text(out, at[1] == 's' ? "\\p{White_Space}" : "\\P{White_Space}");
    }
    if (is_among(at[1], "pPx") && at[2] == '{' && strchr(at, '}') != NULL) {
        *bytes = strcspn(at, "}") + 1;
        /* A name longer than a general category's is a script's, which PCRE2 would widen by its extensions. */
        bool script = at[1] != 'x' && *bytes > strlen("\\p{Lu}");
        TS_TRY(ts_buffer_append(out, at, 3));
        TS_TRY(append_text(out, script ? "sc=" : ""));
        return ts_buffer_append(out, at + 3, *bytes - 3);
    }
    *bytes = is_among(at[1], "dDfnrt ") || ispunct((unsigned char)at[1]) ? 2 : 0;
    return ts_buffer_append(out, at, *bytes);
}

static ts_status refuse(const char *at, size_t bytes, const char *origin) {
    while (strnlen(at, bytes + 1) > bytes && ((unsigned char)at[bytes] & 0xc0) == 0x80) {
        bytes++;
    }
    return TS_FAIL(TS_UNSUPPORTED, "%s: a Split pattern uses %.*s, which is not supported", origin, (int)bytes, at);
}

ts_status ts_respell_regex(const char *regex, const char *origin, ts_buffer *out) {
    bool in_class = false;
    size_t bytes = 0;
    for (const char *at = regex; *at != '\0'; at += bytes) {
        if (*at == '\\') {
            TS_TRY(respell_escape(at, &bytes, out));
            if (bytes == 0) {
                return refuse(at, 2, origin);
            }
            continue;
        }
        size_t disputed = disputed_bytes(at, in_class);
        if (disputed > 0) {
            return refuse(at, disputed, origin);
        }
        in_class = in_class ? *at != ']' : *at == '[';
        bytes = 1;
        TS_TRY(ts_buffer_append(out, at, bytes));
    }
    return ts_buffer_append(out, "", 1);
}

ts_status ts_respell_literal(const char *literal, ts_buffer *out) {
    for (const char *at = literal; *at != '\0'; at++) {
        TS_TRY(append_text(out, ispunct((unsigned char)*at) ? "\\" : ""));
        TS_TRY(ts_buffer_append(out, at, 1));
    }
    return ts_buffer_append(out, "", 1);
}
