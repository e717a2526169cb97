/* A tokenizer's list of merges, by the pair of tokens that each joins. Read-only once filled. */
#ifndef TS_COMMON_TEXT_MERGES_H
#define TS_COMMON_TEXT_MERGES_H

#include "kernels/base/status.h"

#include <stddef.h>
#include <stdint.h>

typedef struct ts_merges ts_merges;

typedef struct ts_merge {
    int32_t rank;  /* the lowest merges first; -1 if the pair does not merge */
    int32_t token; /* what the pair becomes */
} ts_merge;

/* At most `capacity` merges may be set. */
ts_status ts_merges_create(size_t capacity, ts_merges **out);
void ts_merges_destroy(ts_merges *merges); /* NULL is allowed */

/* Replaces an earlier merge of the same pair. */
void ts_merges_set(ts_merges *merges, int32_t left, int32_t right, ts_merge merge);
ts_merge ts_merges_find(const ts_merges *merges, int32_t left, int32_t right);

#endif
