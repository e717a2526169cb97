/* The prefix cache's hash index, which finds a page by the tokens from position 0 to its end. A match is exact: hashes
 * only choose where to look. */
#ifndef TS_COMMON_CACHE_PREFIX_INDEX_H
#define TS_COMMON_CACHE_PREFIX_INDEX_H

#include <stdbool.h>
#include <stdint.h>

enum {
    TS_NO_PAGE = -1
};

typedef struct ts_prefix_index ts_prefix_index;

ts_prefix_index *ts_prefix_index_create(int pages); /* NULL if memory runs out */
void ts_prefix_index_destroy(ts_prefix_index *index);

/* What comes before a page's tokens. */
typedef struct ts_prefix {
    int32_t page;  /* the listed one that holds its end, or TS_NO_PAGE at position 0 */
    uint64_t salt; /* Its low 63 bits stand before position 0. */
} ts_prefix;

/* `tokens` is [TS_PAGE_TOKENS]. */
int32_t ts_prefix_index_find(const ts_prefix_index *index, ts_prefix previous, const int32_t *tokens);
void ts_prefix_index_add(ts_prefix_index *index, ts_prefix previous, const int32_t *tokens, int32_t page);

/* The pages that follow it can no longer be found either. */
void ts_prefix_index_remove(ts_prefix_index *index, int32_t page);
bool ts_prefix_index_lists(const ts_prefix_index *index, int32_t page);

/* Folds one page of tokens into a hash. */
uint64_t ts_page_hash(uint64_t before, const int32_t *tokens);

#endif
