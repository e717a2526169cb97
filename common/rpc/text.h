/* Makes strings fit for the wire. Protobuf requires UTF-8, and other languages' clients fail on anything else. */
#ifndef TS_COMMON_RPC_TEXT_H
#define TS_COMMON_RPC_TEXT_H

#include <stddef.h>

/* UTF-8 that may hold U+0000 and is not terminated. */
typedef struct ts_rpc_text {
    const char *data;
    size_t bytes;
} ts_rpc_text;

/* For messages, which may quote a file's name or be cut short. Copies what fits in `capacity` bytes, terminator
 * included, with '?' for each byte that is not part of a character. Returns `out`. */
char *ts_rpc_text_repair(ts_rpc_text text, char *out, size_t capacity);

ts_rpc_text ts_rpc_text_of(const char *string);

#endif
