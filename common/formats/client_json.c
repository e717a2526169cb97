#include "common/formats/client_json.h"

static ts_status check(const ts_json_usage *usage, long depth, const char *origin) {
    if (usage->values > TS_MAX_JSON_VALUES) {
        return TS_FAIL(TS_EXHAUSTED, "%s: passes a request's limit of %d JSON values", origin, TS_MAX_JSON_VALUES);
    }
    if (usage->structures > TS_MAX_JSON_STRUCTURES) {
        return TS_FAIL(TS_EXHAUSTED, "%s: passes a request's limit of %d JSON objects, lists and keys", origin,
                       TS_MAX_JSON_STRUCTURES);
    }
    return depth > TS_MAX_JSON_DEPTH
               ? TS_FAIL(TS_EXHAUSTED, "%s: passes the limit of %d levels of JSON", origin, TS_MAX_JSON_DEPTH)
               : TS_OK;
}

/* Every value but the outermost follows a comma or an opening bracket. */
ts_status ts_client_json_count(const char *text, size_t bytes, const char *origin, ts_json_usage *usage) {
    long depth = 0;
    bool in_string = false;
    for (size_t at = 0; at < bytes; at++) {
        char byte = text[at];
        in_string ^= byte == '"';
        if (in_string) {
            at += byte == '\\';
            continue;
        }
        bool opens = byte == '{' || byte == '[';
        depth += opens - (byte == '}' || byte == ']');
        usage->values += opens || byte == ',';
        usage->structures += opens || byte == ':';
        TS_TRY(check(usage, depth, origin));
    }
    return TS_OK;
}

ts_status ts_client_json_parse(const char *text, size_t bytes, size_t flags, const char *origin, ts_json_usage *usage,
                               json_t **out) {
    *out = NULL;
    TS_TRY(ts_client_json_count(text, bytes, origin, usage));
    return ts_json_parse_with(text, bytes, flags, origin, out);
}
