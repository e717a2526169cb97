#include "common/formats/saved_text.h"

#include "common/formats/file.h"

#include <ctype.h>
#include <iconv.h>
#include <stdint.h>
#include <string.h>

static ts_status decode_utf16(const char *saved, size_t bytes, const char *origin, ts_buffer *out) {
    size_t room = 2 * bytes;
    TS_TRY(ts_buffer_reserve(out, room));
    char *from = (char *)saved; /* iconv only reads it */
    char *to = out->data;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter != -1) {
        iconv(converter, &from, &bytes, &to, &room);
        iconv_close(converter);
    }
    if (bytes > 0) {
        ts_buffer_free(out);
        return TS_FAIL(TS_INVALID, "%s: cannot be read as the UTF-16 that it starts as; save it as UTF-8", origin);
    }
    out->bytes = (size_t)(to - (char *)out->data);
    return TS_OK;
}

/* Windows PowerShell writes UTF-16 for `>`, and Notepad may mark UTF-8. */
static ts_status decode(const char *saved, size_t bytes, const char *origin, ts_buffer *out) {
    if (bytes >= 2 && (memcmp(saved, "\xff\xfe", 2) == 0 || memcmp(saved, "\xfe\xff", 2) == 0)) {
        return decode_utf16(saved, bytes, origin, out);
    }
    size_t mark = ts_byte_order_mark_bytes(saved, bytes);
    return ts_buffer_append(out, saved + mark, bytes - mark);
}

ts_status ts_saved_text_read(const char *path, size_t max_bytes, ts_buffer *out) {
    ts_mapped_file file;
    TS_TRY(ts_file_map(path, &file));
    ts_status status = file.bytes <= max_bytes ? decode(file.data, file.bytes, path, out)
                                               : TS_FAIL(TS_INVALID, "%s: is larger than %zu bytes", path, max_bytes);
    ts_file_unmap(&file);
    return status;
}

ts_status ts_saved_text_clean(ts_buffer *text, const char *origin) {
    ts_buffer decoded = {0};
    TS_TRY(decode(text->data, text->bytes, origin, &decoded));
    ts_buffer_free(text);
    *text = decoded;
    char *bytes = text->data;
    size_t kept = 0;
    for (size_t at = 0; at < text->bytes; at++) {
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
