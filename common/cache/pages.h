/* Which pages of a cache belong to which sequences, and which prefixes they hold. Host bookkeeping only, for one
 * thread.
 *
 * A page is free, owned by one or more sequences, or cached: owned by none, but kept for its prefix until it is needed.
 * Only full pages of committed tokens are shared, so no sequence ever writes to a shared page.
 *
 * In a recurrent model each sequence also has a state, and can resume a prefix only where one was saved. */
#ifndef TS_COMMON_CACHE_PAGES_H
#define TS_COMMON_CACHE_PAGES_H

#include "kernels/base/status.h"
#include "kernels/batch.h"

typedef struct ts_page_pool ts_page_pool;

/* A recurrent state, numbered from 1, and how many tokens it has taken in or will have. */
typedef struct ts_state_at {
    int32_t state, length;
} ts_state_at;

typedef struct ts_sequence_states {
    int32_t own;
    ts_state_at resumed; /* a saved one, which a step at that length starts from */
    ts_state_at saving;  /* which the next piece of a prompt writes in passing */
} ts_sequence_states;

/* One sequence's part of a cache. All zeros is an empty one. */
typedef struct ts_kv_sequence {
    int32_t *pages; /* in order of position; freed by ts_page_pool_release */
    int page_count;
    int length;    /* committed tokens */
    int published; /* leading pages that other sequences can find */
    uint64_t salt; /* It shares pages only with sequences that have the same. The owner sets it while it is empty. */
    ts_sequence_states states; /* all zeros unless the model is recurrent */
    int known; /* its leading tokens that are on published pages, whether or not it could resume there */
} ts_kv_sequence;

/* `states` is 0 unless the model is recurrent. */
ts_status ts_page_pool_create(int pages, int states, ts_page_pool **out);
void ts_page_pool_destroy(ts_page_pool *pool); /* NULL is allowed */
int ts_page_pool_states(const ts_page_pool *pool);
int ts_page_pool_total_tokens(const ts_page_pool *pool);
int ts_page_pool_free_tokens(const ts_page_pool *pool); /* what can be reserved: the free pages and the cached ones */
int ts_page_pool_cached_tokens(const ts_page_pool *pool);
int ts_page_pool_owned_tokens(const ts_page_pool *pool);

/* Gives the sequence room for `tokens` in all, from free pages first and then from the cached ones longest unused.
 * It also gets its state. Fails with TS_EXHAUSTED and changes nothing if the pool is short. */
ts_status ts_page_pool_reserve(ts_page_pool *pool, ts_kv_sequence *sequence, int tokens);

/* Lengthens the sequence by as many published pages as continue it, up to `count` tokens in all. They take the place of
 * pages that it had reserved. `tokens` are its own, from position 0. It does nothing unless all that the sequence has
 * committed is published. */
void ts_page_pool_attach(ts_page_pool *pool, ts_kv_sequence *sequence, const int32_t *tokens, int count);

/* Call before each piece of a prompt of `length` tokens, if it will be published. A state is saved where the prompt
 * parts from those that are known, and at the end of the last page that a repeat could resume. A piece saves one at
 * most, so this gives how many of the `rows` it may have. */
int ts_page_pool_plan_piece(ts_page_pool *pool, ts_kv_sequence *sequence, int rows, int length);

/* Lets others find the sequence's full pages. Where one with the same prefix is known already, the sequence shares that
 * and gives up its own. `tokens` has its committed tokens. */
void ts_page_pool_publish(ts_page_pool *pool, ts_kv_sequence *sequence, const int32_t *tokens);

/* Takes back all of the sequence's pages and states, and leaves it empty. */
void ts_page_pool_release(ts_page_pool *pool, ts_kv_sequence *sequence);

#endif
