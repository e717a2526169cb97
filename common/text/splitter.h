/* The pre-tokenizer, which cuts text into pieces with regular expressions, on PCRE2. Each pattern cuts the pieces of
 * the one before it, at both ends of every match. */
#ifndef TS_COMMON_TEXT_SPLITTER_H
#define TS_COMMON_TEXT_SPLITTER_H

#include "kernels/base/status.h"

#include <stddef.h>

/* Read-only once its patterns are added, so any number of threads may share one. */
typedef struct ts_splitter ts_splitter;

ts_status ts_splitter_create(ts_splitter **out);
void ts_splitter_destroy(ts_splitter *splitter); /* NULL is allowed */

/* The pattern is PCRE2's, with UTF and UCP. Fails with TS_UNSUPPORTED, naming `origin`, if it does not compile or is
 * one too many. */
ts_status ts_splitter_add(ts_splitter *splitter, const char *pattern, const char *origin);

typedef ts_status ts_piece_taker(void *context, const char *piece, size_t bytes);

/* One thread's use of a splitter, which gives each piece to `take`. */
typedef struct ts_splitting ts_splitting;

/* `out` must be destroyed even after a failure. */
ts_status ts_splitting_create(const ts_splitter *splitter, ts_piece_taker *take, void *context, ts_splitting **out);
void ts_splitting_destroy(ts_splitting *splitting); /* NULL is allowed */

/* The text must be valid UTF-8. Its pieces come in order, cover it, and are never empty. */
ts_status ts_splitting_run(ts_splitting *splitting, const char *text, size_t bytes);

#endif
