#include "common/formats/require.h"

#include <float.h>
#include <string.h>

void ts_require_number(ts_json_fields fields, const char *key, double value) {
    double found = ts_json_number_or(fields, key, -DBL_MAX, DBL_MAX, value);
    if (found != value) {
        ts_json_refuse(fields, TS_UNSUPPORTED, "%s %g is not supported, only %g", key, found, value);
    }
}

void ts_require_bool(ts_json_fields fields, const char *key, bool value) {
    if (ts_json_bool_or(fields, key, value) != value) {
        ts_json_refuse(fields, TS_UNSUPPORTED, "%s %s is not supported", key, value ? "false" : "true");
    }
}

void ts_require_string(ts_json_fields fields, const char *key, const char *value) {
    const char *found = ts_json_string_or(fields, key, value);
    if (strcmp(found, value) != 0) {
        ts_json_refuse(fields, TS_UNSUPPORTED, "%s \"%s\" is not supported, only \"%s\"", key, found, value);
    }
}

void ts_require_absent(ts_json_fields fields, const char *key) {
    if (ts_json_get(fields, key) != NULL) {
        ts_json_refuse(fields, TS_UNSUPPORTED, "%s is not supported", key);
    }
}

const char *ts_config_architecture(ts_json_fields fields, const char *fallback) {
    const char *name = json_string_value(json_array_get(ts_json_get(fields, "architectures"), 0));
    return name != NULL ? name : fallback;
}

int ts_config_kv_heads(ts_json_fields fields, int heads) {
    int kv_heads = ts_json_int_or(fields, "num_key_value_heads", 1, heads, heads);
    if (heads % kv_heads != 0) {
        ts_json_refuse(fields, TS_INVALID, "num_attention_heads %d is not a multiple of num_key_value_heads %d", heads,
                       kv_heads);
    }
    return kv_heads;
}
