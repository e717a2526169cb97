/* Which of a cache's recurrent states are in use, and which are saved for the prefix that ends with a page. It is the
 * page pool's own. States are numbered from 1, and 0 is none.
 *
 * A saved state that no sequence holds is kept until it is needed, and the longest unused goes first. */
#ifndef TS_COMMON_CACHE_STATES_H
#define TS_COMMON_CACHE_STATES_H

#include <stdint.h>

typedef struct ts_state_pool ts_state_pool;

ts_state_pool *ts_state_pool_create(int states, int pages); /* NULL if memory runs out */
void ts_state_pool_destroy(ts_state_pool *pool);            /* NULL is allowed */

/* Gives a state that the caller then holds alone, or 0 if all are held. */
int32_t ts_state_pool_take(ts_state_pool *pool);
void ts_state_pool_hold(ts_state_pool *pool, int32_t state);
void ts_state_pool_let_go(ts_state_pool *pool, int32_t state); /* 0 is allowed */

/* The state is held, and is not written again. It does nothing if the page has one already. */
void ts_state_pool_save(ts_state_pool *pool, int32_t state, int32_t page);
int32_t ts_state_pool_saved_at(const ts_state_pool *pool, int32_t page);
void ts_state_pool_forget(ts_state_pool *pool, int32_t page);

#endif
