/* Remembers which prefixes have been sent to a verifier, to guess what its cache holds. It forgets and may be wrong,
 * which costs only time. */
#ifndef TS_DRAFTER_SVC_VERIFIERS_PREFIX_HINTS_H
#define TS_DRAFTER_SVC_VERIFIERS_PREFIX_HINTS_H

#include <stdint.h>

/* All zeros is an empty one. */
typedef struct ts_prefix_hints {
    uint32_t marks[1 << 15]; /* by the hash of a prefix of whole pages */
} ts_prefix_hints;

void ts_prefix_hints_add(ts_prefix_hints *hints, uint64_t salt, const int32_t *tokens, int count);

/* The length of the longest prefix that it remembers. */
int ts_prefix_hints_find(const ts_prefix_hints *hints, uint64_t salt, const int32_t *tokens, int count);

#endif
