#include "common/chat/call_format.h"

#include <string.h>

const ts_call_format *const TS_CALL_FORMATS[TS_CALL_FORMAT_COUNT] = {&TS_KIMI_CALLS, &TS_HERMES_CALLS, &TS_XML_CALLS,
                                                                     &TS_LLAMA_CALLS};

const ts_call_format *ts_call_format_shown(const char *text, size_t bytes) {
    for (int i = 0; i < TS_CALL_FORMAT_COUNT; i++) {
        const char *sign = TS_CALL_FORMATS[i]->sign;
        if (memmem(text, bytes, sign, strlen(sign)) != NULL) {
            return TS_CALL_FORMATS[i];
        }
    }
    return NULL;
}

int32_t ts_call_format_token(const ts_call_format *format, ts_call_marker marker, const ts_tokenizer *tokenizer) {
    const char *spelling = format->markers[marker];
    return spelling != NULL ? ts_tokenizer_find_added(tokenizer, spelling, strlen(spelling)) : -1;
}

static bool has_markers(const ts_call_format *format, const ts_tokenizer *tokenizer) {
    bool all = true;
    for (ts_call_marker marker = 0; marker < TS_CALL_MARKERS; marker++) {
        all = all && (format->markers[marker] == NULL || ts_call_format_token(format, marker, tokenizer) >= 0);
    }
    return all;
}

const ts_call_format *ts_call_format_choose(const ts_call_format *shown, const ts_tokenizer *tokenizer) {
    if (shown != NULL && (shown->is_bare || has_markers(shown, tokenizer))) {
        return shown;
    }
    for (int i = 0; i < TS_CALL_FORMAT_COUNT; i++) {
        if (!TS_CALL_FORMATS[i]->is_bare && has_markers(TS_CALL_FORMATS[i], tokenizer)) {
            return TS_CALL_FORMATS[i];
        }
    }
    return NULL;
}
