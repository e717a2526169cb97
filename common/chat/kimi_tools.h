/* What Kimi's tokenizer class, and not its template, does with tools: it sorts their keys, and declares them in
 * something like TypeScript. */
#ifndef TS_COMMON_CHAT_KIMI_TOOLS_H
#define TS_COMMON_CHAT_KIMI_TOOLS_H

#include "common/base/buffer.h"

#include <jansson.h>

/* A copy with the keys of every object in order, or NULL if memory runs out. */
json_t *ts_kimi_sort_keys(const json_t *value);

/* `tools` is a list of sorted function tools. Fails with TS_UNSUPPORTED for a schema that the format cannot spell. */
ts_status ts_kimi_declare_tools(const json_t *tools, ts_buffer *out);

#endif
