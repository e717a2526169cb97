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

/* `previous` is the listed page that holds the tokens before these TS_PAGE_TOKENS, or TS_NO_PAGE at position 0. */
int32_t ts_prefix_index_find(const ts_prefix_index *index, int32_t previous, const int32_t *tokens);
void ts_prefix_index_add(ts_prefix_index *index, int32_t previous, const int32_t *tokens, int32_t page);

/* The pages that follow it can no longer be found either. */
void ts_prefix_index_remove(ts_prefix_index *index, int32_t page);
bool ts_prefix_index_lists(const ts_prefix_index *index, int32_t page);

/* Folds one page of tokens into a hash. */
uint64_t ts_page_hash(uint64_t before, const int32_t *tokens);

#endif
