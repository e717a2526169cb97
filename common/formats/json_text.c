#include "common/formats/json_text.h"

#include "common/base/buffer.h"
#include "common/base/options.h"

#include <ctype.h>
#include <string.h>

static bool is_one_of(char byte, const char *set) {
    return byte != '\0' && strchr(set, byte) != NULL;
}

/* Where the string, the number or word, or the single other byte that starts at `at` ends. */
static size_t token_end(const char *text, size_t bytes, size_t at) {
    static const char MARKS[] = "{}[],:\" \t\r\n";
    if (text[at] == '"') {
        for (at++; at < bytes && text[at] != '"'; at++) {
            at += text[at] == '\\';
        }
        return at < bytes ? at + 1 : bytes;
    }
    size_t end = at + 1;
    while (!is_one_of(text[at], MARKS) && end < bytes && !is_one_of(text[end], MARKS)) {
        end++;
    }
    return end;
}

static bool is_huge_integer(const char *token, size_t bytes) {
    size_t sign = token[0] == '-';
    size_t end = sign;
    while (end < bytes && token[end] >= '0' && token[end] <= '9') {
        end++;
    }
    uint64_t value;
    return end == bytes && end > sign && !ts_parse_decimal(token + sign, bytes - sign, INT64_MAX + sign, &value);
}

/* Jansson refuses such integers, so a copy spells them as reals. It stays empty if there is none. */
static ts_status respell_huge_integers(const char *text, size_t bytes, ts_buffer *copy) {
    size_t copied = 0;
    for (size_t at = 0, end; at < bytes; at = end) {
        end = token_end(text, bytes, at);
        if (is_huge_integer(text + at, end - at)) {
            TS_TRY(ts_buffer_append(copy, text + copied, end - copied));
            TS_TRY(ts_buffer_append(copy, ".0", 2));
            copied = end;
        }
    }
    return copied > 0 ? ts_buffer_append(copy, text + copied, bytes - copied) : TS_OK;
}

ts_status ts_json_parse_exact(const char *text, size_t bytes, const char *origin, json_t **out) {
    *out = NULL;
    ts_buffer copy = {0};
    ts_status status = respell_huge_integers(text, bytes, &copy);
    if (status == TS_OK) {
        status = copy.bytes > 0 ? ts_json_parse_with(copy.data, copy.bytes, JSON_ALLOW_NUL, origin, out)
                                : ts_json_parse_with(text, bytes, JSON_ALLOW_NUL, origin, out);
    }
    ts_buffer_free(&copy);
    return status;
}

/* 1 if the text starts with the escape of a high surrogate, 2 for a low one, and otherwise 0. */
static int surrogate_half(const char *text, size_t bytes) {
    if (bytes < 6 || text[0] != '\\' || text[1] != 'u' || !is_one_of(text[2], "dD") ||
        !isxdigit((unsigned char)text[4]) || !isxdigit((unsigned char)text[5])) {
        return 0;
    }
    return is_one_of(text[3], "89abAB") ? 1 : is_one_of(text[3], "cdefCDEF") ? 2 : 0;
}

/* The copy stays empty if there is none. */
static ts_status replace_lone_surrogates(const char *text, size_t bytes, ts_buffer *copy) {
    for (size_t at = 0; at < bytes; at += text[at] == '\\' ? 2 : 1) {
        int half = surrogate_half(text + at, bytes - at);
        if (half == 1 && surrogate_half(text + at + 6, bytes - at - 6) == 2) {
            at += 6;
        } else if (half != 0) {
            TS_TRY(copy->bytes == 0 ? ts_buffer_append(copy, text, bytes) : TS_OK);
            memcpy((char *)copy->data + at + 2, (char[]){'f', 'f', 'f', 'd'}, 4);
        }
    }
    return TS_OK;
}

ts_status ts_client_json_parse_exact(const char *text, size_t bytes, const char *origin, ts_json_usage *usage,
                                     json_t **out) {
    *out = NULL;
    TS_TRY(ts_client_json_count(text, bytes, origin, usage));
    ts_buffer copy = {0};
    ts_status status = replace_lone_surrogates(text, bytes, &copy);
    status = status == TS_OK ? ts_json_parse_exact(copy.bytes > 0 ? copy.data : text, bytes, origin, out) : status;
    ts_buffer_free(&copy);
    return status;
}

const char *ts_json_member_text(const char *text, size_t bytes, const char *key, size_t *value_bytes) {
    const char *found = NULL;
    size_t key_bytes = strlen(key);
    bool at_key = true;
    bool matches = false;
    int depth = 0;
    for (size_t at = 0, end; at < bytes; at = end) {
        end = token_end(text, bytes, at);
        char first = text[at];
        if (depth == 1 && is_one_of(first, ",}")) {
            at_key = true;
        } else if (depth == 1 && at_key && first == '"') {
            at_key = false;
            matches = end - at == key_bytes + 2 && memcmp(text + at + 1, key, key_bytes) == 0;
            found = matches ? NULL : found;
        } else if (matches && !at_key && !is_one_of(first, ": \t\r\n")) {
            found = found != NULL ? found : text + at;
            *value_bytes = (size_t)(text + end - found);
        }
        depth += is_one_of(first, "{[") - is_one_of(first, "}]");
    }
    return found;
}
