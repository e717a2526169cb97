/* What keeps the tokenizing of a client's text from outlasting its use. */
#ifndef TS_COMMON_TEXT_ENCODE_BOUND_H
#define TS_COMMON_TEXT_ENCODE_BOUND_H

#include "kernels/base/status.h"

#include <stdbool.h>
#include <stddef.h>

/* All zeros is no bound. */
typedef struct ts_encode_bound {
    /* Encoding fails with TS_INVALID, and sets `exceeded`, once it is sure to give more tokens than this. */
    size_t max_tokens;
    bool exceeded;

    /* Asked every few milliseconds, on the encoding thread. Encoding fails with TS_CANCELLED if it says so. */
    bool (*is_abandoned)(void *context);
    void *context;
    size_t unwatched_work; /* bytes and merges since it was last asked */
} ts_encode_bound;

/* Counts bytes that were read or merges that were made. */
static inline ts_status ts_encode_bound_spend(ts_encode_bound *bound, size_t work) {
    enum {
        WATCHED_WORK = 1 << 15
    };
    bound->unwatched_work += work;
    if (bound->is_abandoned == NULL || bound->unwatched_work < WATCHED_WORK) {
        return TS_OK;
    }
    bound->unwatched_work = 0;
    return bound->is_abandoned(bound->context) ? TS_FAIL(TS_CANCELLED, "the client has gone") : TS_OK;
}

/* For a text that has at least this many tokens. */
static inline ts_status ts_encode_bound_admit(ts_encode_bound *bound, size_t tokens) {
    bound->exceeded = bound->max_tokens > 0 && tokens > bound->max_tokens;
    return bound->exceeded ? TS_FAIL(TS_INVALID, "the text has more than %zu tokens", bound->max_tokens) : TS_OK;
}

#endif
