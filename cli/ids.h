/* Token ids as the command line reads and prints them: decimal numbers with commas between. */
#ifndef TS_CLI_IDS_H
#define TS_CLI_IDS_H

#include "common/base/buffer.h"

#include <stdint.h>

/* Appends at least one id, as int32_t. Spaces are allowed, and so are the brackets of a JSON list. */
ts_status ts_ids_parse(const char *text, ts_buffer *ids);

/* Writes `before`, the ids and `after` to standard output. */
ts_status ts_ids_print(const char *before, const int32_t *ids, size_t count, const char *after);

#endif
