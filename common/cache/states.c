#include "common/cache/states.h"

#include "common/cache/prefix_index.h"

#include <stdlib.h>
#include <sys/queue.h>

typedef struct entry {
    int holders;
    int32_t page;            /* that it is saved for, or TS_NO_PAGE */
    TAILQ_ENTRY(entry) turn; /* while it has no holder */
} entry;

struct ts_state_pool {
    int32_t *saved;             /* by page */
    TAILQ_HEAD(, entry) unheld; /* in the order that they go out */
    entry entries[];            /* by state */
};

ts_state_pool *ts_state_pool_create(int states, int pages) {
    ts_state_pool *pool = calloc(1, sizeof *pool + ((size_t)states + 1) * sizeof(entry));
    int32_t *saved = calloc(pages, sizeof *saved);
    if (pool == NULL || saved == NULL) {
        free(pool);
        free(saved);
        return NULL;
    }
    pool->saved = saved;
    TAILQ_INIT(&pool->unheld);
    for (int state = 1; state <= states; state++) {
        pool->entries[state].page = TS_NO_PAGE;
        TAILQ_INSERT_TAIL(&pool->unheld, &pool->entries[state], turn);
    }
    return pool;
}

void ts_state_pool_destroy(ts_state_pool *pool) {
    if (pool != NULL) {
        free(pool->saved);
        free(pool);
    }
}

void ts_state_pool_hold(ts_state_pool *pool, int32_t state) {
    if (pool->entries[state].holders++ == 0) {
        TAILQ_REMOVE(&pool->unheld, &pool->entries[state], turn);
    }
}

void ts_state_pool_let_go(ts_state_pool *pool, int32_t state) {
    entry *own = &pool->entries[state];
    if (state == 0 || --own->holders > 0) {
        return;
    }
    if (own->page != TS_NO_PAGE) {
        TAILQ_INSERT_TAIL(&pool->unheld, own, turn);
    } else {
        TAILQ_INSERT_HEAD(&pool->unheld, own, turn);
    }
}

int32_t ts_state_pool_take(ts_state_pool *pool) {
    entry *next = TAILQ_FIRST(&pool->unheld);
    if (next == NULL) {
        return 0;
    }
    int32_t state = (int32_t)(next - pool->entries);
    ts_state_pool_hold(pool, state);
    if (next->page != TS_NO_PAGE) {
        ts_state_pool_forget(pool, next->page);
    }
    return state;
}

void ts_state_pool_save(ts_state_pool *pool, int32_t state, int32_t page) {
    if (pool->saved[page] == 0) {
        pool->saved[page] = state;
        pool->entries[state].page = page;
    }
}

int32_t ts_state_pool_saved_at(const ts_state_pool *pool, int32_t page) {
    return pool->saved[page];
}

/* It is held for a moment, so that it goes to the front if nobody else holds it. */
void ts_state_pool_forget(ts_state_pool *pool, int32_t page) {
    int32_t state = pool->saved[page];
    if (state != 0) {
        ts_state_pool_hold(pool, state);
        pool->saved[page] = 0;
        pool->entries[state].page = TS_NO_PAGE;
        ts_state_pool_let_go(pool, state);
    }
}
