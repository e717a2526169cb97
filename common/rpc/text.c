#include "common/rpc/text.h"

#include "common/text/utf8.h"

#include <string.h>

char *ts_rpc_text_repair(ts_rpc_text text, char *out, size_t capacity) {
    size_t bytes = text.bytes < capacity ? text.bytes : capacity - 1;
    if (bytes > 0) {
        memcpy(out, text.data, bytes);
    }
    out[bytes] = '\0';
    for (size_t at = ts_utf8_valid_bytes(out, bytes); at < bytes; at += ts_utf8_valid_bytes(out + at, bytes - at)) {
        out[at] = '?';
    }
    return out;
}

ts_rpc_text ts_rpc_text_of(const char *string) {
    return (ts_rpc_text){string, strlen(string)};
}
