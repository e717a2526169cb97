#include "common/formats/saved_text.h"

#include "common/formats/file.h"

#include <ctype.h>
#include <iconv.h>
#include <stdint.h>
#include <string.h>

static bool is_marked_utf16(const ts_buffer *text) {
    return text->bytes >= 2 && (memcmp(text->data, "\xff\xfe", 2) == 0 || memcmp(text->data, "\xfe\xff", 2) == 0);
}

/* Windows PowerShell writes UTF-16 for `>`. */
static ts_status convert_utf16(ts_buffer *text, const char *origin) {
    ts_buffer converted = {0};
    size_t room = 2 * text->bytes;
    TS_TRY(ts_buffer_reserve(&converted, room));
    char *from = text->data;
    char *to = converted.data;
    size_t left = text->bytes;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter != -1) {
        iconv(converter, &from, &left, &to, &room);
        iconv_close(converter);
    }
    if (left > 0) {
        ts_buffer_free(&converted);
        return TS_FAIL(TS_INVALID, "%s: cannot be read as the UTF-16 that it starts as; save it as UTF-8", origin);
    }
    converted.bytes = (size_t)(to - (char *)converted.data);
    ts_buffer_free(text);
    *text = converted;
    return TS_OK;
}

ts_status ts_saved_text_clean(ts_buffer *text, const char *origin) {
    TS_TRY(is_marked_utf16(text) ? convert_utf16(text, origin) : TS_OK);
    char *bytes = text->data;
    size_t kept = 0;
    for (size_t at = ts_byte_order_mark_bytes(bytes, text->bytes); at < text->bytes; at++) {
        if (bytes[at] != '\r' || at + 1 == text->bytes || bytes[at + 1] != '\n') {
            bytes[kept++] = bytes[at];
        }
    }
    text->bytes = kept;
    return TS_OK;
}

void ts_saved_text_trim(const char **text, size_t *bytes) {
    const char *end = *text + *bytes;
    const char *start = *text + ts_byte_order_mark_bytes(*text, *bytes);
    while (start < end && isspace((unsigned char)*start)) {
        start++;
    }
    while (start < end && isspace((unsigned char)end[-1])) {
        end--;
    }
    *text = start;
    *bytes = (size_t)(end - start);
}
