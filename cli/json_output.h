/* Building and printing the object of a --json option. A NULL value means that memory ran out, and is passed along. */
#ifndef TS_CLI_JSON_OUTPUT_H
#define TS_CLI_JSON_OUTPUT_H

#include "kernels/base/status.h"

#include <jansson.h>

/* Takes over both, and gives the list with the entry at its end. */
json_t *ts_json_appended(json_t *list, json_t *entry);

/* JSON has no NaN or infinity. */
json_t *ts_json_real_or_null(double value);

/* Takes over the object, and writes it to standard output as one line. */
ts_status ts_json_print(json_t *object);

#endif
