#include "cli/ids.h"

#include "cli/process.h"
#include "common/base/options.h"

#include <string.h>

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " \t\r\n");
}

ts_status ts_ids_parse(const char *text, ts_buffer *ids) {
    const char *at = skip_spaces(text);
    bool bracketed = *at == '[';
    at += bracketed;
    for (size_t position = 1;; position++, at++) {
        at = skip_spaces(at);
        size_t bytes = strcspn(at, ",] \t\r\n");
        uint64_t id = 0;
        if (!ts_parse_decimal(at, bytes, INT32_MAX, &id)) {
            return TS_FAIL(TS_INVALID, "entry %zu, '%.*s', is not a token id", position, (int)bytes, at);
        }
        TS_TRY(ts_buffer_append(ids, &(int32_t){(int32_t)id}, sizeof(int32_t)));
        at = skip_spaces(at + bytes);
        if (*at != ',') {
            bool ended = bracketed ? *at == ']' && *skip_spaces(at + 1) == '\0' : *at == '\0';
            return ended ? TS_OK : TS_FAIL(TS_INVALID, "expected a comma or the list's end after entry %zu", position);
        }
    }
}

static ts_status format(const char *before, const int32_t *ids, size_t count, const char *after, ts_buffer *text) {
    TS_TRY(ts_buffer_append(text, before, strlen(before)));
    for (size_t i = 0; i < count; i++) {
        char number[16];
        int bytes = snprintf(number, sizeof number, "%s%d", i > 0 ? "," : "", ids[i]);
        TS_TRY(ts_buffer_append(text, number, (size_t)bytes));
    }
    return ts_buffer_append(text, after, strlen(after));
}

ts_status ts_ids_print(const char *before, const int32_t *ids, size_t count, const char *after) {
    ts_buffer text = {0};
    ts_status status = format(before, ids, count, after, &text);
    if (status == TS_OK) {
        status = ts_process_write(text.data, text.bytes);
    }
    ts_buffer_free(&text);
    return status;
}
