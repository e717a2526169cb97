#include "cli/bench/number_list.h"

#include "common/base/options.h"
#include "kernels/base/arithmetic.h"

#include <string.h>

ts_status ts_number_list_read(ts_list_option option, const char *text, ts_number_list *out) {
    for (const char *at = text; at != NULL; at = *at == ',' ? at + 1 : NULL) {
        size_t bytes = strcspn(at, ",");
        bool is_auto = option.allows_auto && bytes == strlen("auto") && strncmp(at, "auto", bytes) == 0;
        uint64_t value = 0;
        if (out->count == option.length ||
            !(is_auto || (ts_parse_decimal(at, bytes, option.max, &value) && (int)value >= option.min))) {
            return TS_FAIL(TS_INVALID, "--%s takes up to %d numbers from %d to %d%s, with commas between, not '%s'",
                           option.name, option.length, option.min, option.max, option.allows_auto ? " or auto" : "",
                           text);
        }
        out->values[out->count++] = is_auto ? option.min - 1 : (int)value;
        out->largest = ts_max(out->largest, (int)value);
        at += bytes;
    }
    return TS_OK;
}
