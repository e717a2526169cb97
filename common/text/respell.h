/* Translates a regular expression of tokenizer.json, which is written for Oniguruma or fancy-regex, into one that means
 * the same to PCRE2. */
#ifndef TS_COMMON_TEXT_RESPELL_H
#define TS_COMMON_TEXT_RESPELL_H

#include "common/base/buffer.h"

/* Both append a terminated pattern to `out`. Syntax that the engines read differently, and that has no respelling
 * here, fails with TS_UNSUPPORTED and a message that names it and `origin`. */
ts_status ts_respell_regex(const char *regex, const char *origin, ts_buffer *out);
ts_status ts_respell_literal(const char *literal, ts_buffer *out);

#endif
