/* Parses JSON whose numbers must keep their spelling, such as a seed or the arguments of a tool call. A tree of doubles
 * would lose it. */
#ifndef TS_COMMON_FORMATS_JSON_TEXT_H
#define TS_COMMON_FORMATS_JSON_TEXT_H

#include "common/formats/client_json.h"

/* As ts_json_parse, except that 1 and 1.0 stay apart, and that a string may hold U+0000. An integer beyond 64 signed
 * bits becomes a double. */
ts_status ts_json_parse_exact(const char *text, size_t bytes, const char *origin, json_t **out);

/* The same within a request's limits. Half of a surrogate pair, which is what a client leaves when it cuts a string by
 * UTF-16 units, reads as U+FFFD. */
ts_status ts_client_json_parse_exact(const char *text, size_t bytes, const char *origin, ts_json_usage *usage,
                                     json_t **out);

/* The text of a member's value, in an object that has parsed. It is NULL if no key is spelled exactly so. Of repeated
 * keys the last counts, as in parsing. */
const char *ts_json_member_text(const char *text, size_t bytes, const char *key, size_t *value_bytes);

#endif
