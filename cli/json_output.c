#include "cli/json_output.h"

#include "cli/process.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    FLOAT_DIGITS = 9 /* enough to give back the same float32 */
};

json_t *ts_json_appended(json_t *list, json_t *entry) {
    if (json_array_append_new(list, entry) != 0) {
        json_decref(list);
        return NULL;
    }
    return list;
}

json_t *ts_json_real_or_null(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

ts_status ts_json_print(json_t *object) {
    char *text = json_dumps(object, JSON_REAL_PRECISION(FLOAT_DIGITS));
    json_decref(object);
    if (text == NULL) {
        return TS_FAIL(TS_INTERNAL, "the result cannot be written as JSON");
    }
    ts_status status = ts_process_write(text, strlen(text));
    free(text);
    return status == TS_OK ? ts_process_write("\n", 1) : status;
}
