#include "common/cache/pages.h"

#include "common/cache/prefix_index.h"
#include "common/cache/states.h"
#include "kernels/base/arithmetic.h"

#include <stdlib.h>
#include <sys/queue.h>

typedef struct page_state {
    int owners;
    TAILQ_ENTRY(page_state) turn; /* while it has none */
} page_state;

struct ts_page_pool {
    int total, unowned_count, cached_count, owned_count;
    ts_prefix_index *index;
    int state_count;
    ts_state_pool *states;
    /* In the order that they go out: the free pages, latest used first as those are mapped and in the processor's
     * caches, and then the cached ones, longest unused first. */
    TAILQ_HEAD(, page_state) unowned;
    page_state pages[];
};

ts_status ts_page_pool_create(int pages, int states, ts_page_pool **out) {
    ts_page_pool *pool = calloc(1, sizeof *pool + (size_t)pages * sizeof(page_state));
    ts_prefix_index *index = ts_prefix_index_create(pages);
    ts_state_pool *state_pool = ts_state_pool_create(states, pages);
    if (pool == NULL || index == NULL || state_pool == NULL) {
        free(pool);
        ts_state_pool_destroy(state_pool);
        ts_prefix_index_destroy(index);
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    pool->total = pool->unowned_count = pages;
    pool->index = index;
    pool->state_count = states;
    pool->states = state_pool;
    TAILQ_INIT(&pool->unowned);
    for (int i = 0; i < pages; i++) {
        TAILQ_INSERT_TAIL(&pool->unowned, &pool->pages[i], turn);
    }
    *out = pool;
    return TS_OK;
}

void ts_page_pool_destroy(ts_page_pool *pool) {
    if (pool != NULL) {
        ts_prefix_index_destroy(pool->index);
        ts_state_pool_destroy(pool->states);
        free(pool);
    }
}

int ts_page_pool_states(const ts_page_pool *pool) {
    return pool->state_count;
}

int ts_page_pool_total_tokens(const ts_page_pool *pool) {
    return pool->total * TS_PAGE_TOKENS;
}

int ts_page_pool_free_tokens(const ts_page_pool *pool) {
    return pool->unowned_count * TS_PAGE_TOKENS;
}

int ts_page_pool_cached_tokens(const ts_page_pool *pool) {
    return pool->cached_count * TS_PAGE_TOKENS;
}

int ts_page_pool_owned_tokens(const ts_page_pool *pool) {
    return pool->owned_count * TS_PAGE_TOKENS;
}

static void hold(ts_page_pool *pool, int32_t page) {
    if (pool->pages[page].owners++ == 0) {
        TAILQ_REMOVE(&pool->unowned, &pool->pages[page], turn);
        pool->unowned_count--;
        pool->cached_count -= ts_prefix_index_lists(pool->index, page);
        pool->owned_count++;
    }
}

static void let_go(ts_page_pool *pool, int32_t page) {
    if (--pool->pages[page].owners > 0) {
        return;
    }
    pool->owned_count--;
    pool->unowned_count++;
    if (ts_prefix_index_lists(pool->index, page)) {
        TAILQ_INSERT_TAIL(&pool->unowned, &pool->pages[page], turn);
        pool->cached_count++;
    } else {
        TAILQ_INSERT_HEAD(&pool->unowned, &pool->pages[page], turn);
    }
}

static int32_t take_blank(ts_page_pool *pool) {
    int32_t page = (int32_t)(TAILQ_FIRST(&pool->unowned) - pool->pages);
    hold(pool, page);
    if (ts_prefix_index_lists(pool->index, page)) {
        ts_prefix_index_remove(pool->index, page);
        ts_state_pool_forget(pool->states, page);
    }
    return page;
}

static bool widen_list(ts_kv_sequence *sequence, int pages) {
    int32_t *wider = realloc(sequence->pages, (size_t)pages * sizeof *wider);
    sequence->pages = wider != NULL ? wider : sequence->pages;
    return wider != NULL;
}

ts_status ts_page_pool_reserve(ts_page_pool *pool, ts_kv_sequence *sequence, int tokens) {
    int held = sequence->page_count * TS_PAGE_TOKENS;
    if (tokens - held > ts_page_pool_free_tokens(pool)) {
        return TS_FAIL(TS_EXHAUSTED, "the cache has room for %d more of its %d tokens, and %d are needed",
                       ts_page_pool_free_tokens(pool), ts_page_pool_total_tokens(pool), tokens - held);
    }
    int wanted = ts_ceil_div(tokens, TS_PAGE_TOKENS);
    if (wanted > sequence->page_count && !widen_list(sequence, wanted)) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    int32_t *own = &sequence->states.own;
    *own = *own != 0 ? *own : ts_state_pool_take(pool->states);
    if (*own == 0 && pool->state_count > 0) {
        return TS_FAIL(TS_EXHAUSTED, "all %d of the cache's recurrent states are in use", pool->state_count);
    }
    while (sequence->page_count < wanted) {
        sequence->pages[sequence->page_count++] = take_blank(pool);
    }
    return TS_OK;
}

static ts_prefix last_published(const ts_kv_sequence *sequence) {
    return (ts_prefix){sequence->published > 0 ? sequence->pages[sequence->published - 1] : TS_NO_PAGE, sequence->salt};
}

static const int32_t *first_unpublished(const ts_kv_sequence *sequence, const int32_t *tokens) {
    return tokens + (size_t)sequence->published * TS_PAGE_TOKENS;
}

/* Makes a listed page the sequence's next published one. Its list must have room. */
static void share(ts_page_pool *pool, ts_kv_sequence *sequence, int32_t page) {
    hold(pool, page);
    if (sequence->published < sequence->page_count) {
        let_go(pool, sequence->pages[sequence->published]);
    } else {
        sequence->page_count++;
    }
    sequence->pages[sequence->published++] = page;
}

static void let_state_go(ts_page_pool *pool, ts_state_at *held) {
    ts_state_pool_let_go(pool->states, held->state);
    *held = (ts_state_at){0};
}

/* Follows the published pages that continue the sequence, up to `most` in all. Gives how many it would have after the
 * last at which it can resume. */
static int find_resumable(const ts_page_pool *pool, ts_kv_sequence *sequence, const int32_t *tokens, int most) {
    int resumable = sequence->published;
    ts_prefix prefix = last_published(sequence);
    for (int pages = sequence->published; pages < most;) {
        prefix.page = ts_prefix_index_find(pool->index, prefix, tokens + (size_t)pages * TS_PAGE_TOKENS);
        if (prefix.page == TS_NO_PAGE) {
            break;
        }
        sequence->known = ++pages * TS_PAGE_TOKENS;
        resumable = pool->state_count == 0 || ts_state_pool_saved_at(pool->states, prefix.page) ? pages : resumable;
    }
    return resumable;
}

void ts_page_pool_attach(ts_page_pool *pool, ts_kv_sequence *sequence, const int32_t *tokens, int count) {
    if (sequence->length != sequence->published * TS_PAGE_TOKENS) {
        return;
    }
    int pages = find_resumable(pool, sequence, tokens, count / TS_PAGE_TOKENS);
    if (pages == sequence->published || (pages > sequence->page_count && !widen_list(sequence, pages))) {
        return;
    }
    while (sequence->published < pages) {
        share(pool, sequence,
              ts_prefix_index_find(pool->index, last_published(sequence), first_unpublished(sequence, tokens)));
    }
    sequence->length = pages * TS_PAGE_TOKENS;
    if (pool->state_count > 0) {
        int32_t saved = ts_state_pool_saved_at(pool->states, last_published(sequence).page);
        ts_state_pool_hold(pool->states, saved);
        let_state_go(pool, &sequence->states.resumed);
        let_state_go(pool, &sequence->states.saving);
        sequence->states.resumed = (ts_state_at){saved, sequence->length};
    }
}

int ts_page_pool_plan_piece(ts_page_pool *pool, ts_kv_sequence *sequence, int rows, int length) {
    let_state_go(pool, &sequence->states.saving);
    int last = (length - 1) / TS_PAGE_TOKENS * TS_PAGE_TOKENS;
    int next = sequence->known > sequence->length ? sequence->known : last;
    int end = sequence->length + rows;
    int32_t state = next > sequence->length && next <= end ? ts_state_pool_take(pool->states) : 0;
    if (state == 0) {
        return rows;
    }
    sequence->states.saving = (ts_state_at){state, next};
    return next < last && last <= end ? next - sequence->length : rows;
}

void ts_page_pool_publish(ts_page_pool *pool, ts_kv_sequence *sequence, const int32_t *tokens) {
    while (sequence->published < sequence->length / TS_PAGE_TOKENS) {
        ts_prefix previous = last_published(sequence);
        const int32_t *own = first_unpublished(sequence, tokens);
        int32_t known = ts_prefix_index_find(pool->index, previous, own);
        if (known != TS_NO_PAGE) {
            share(pool, sequence, known);
        } else {
            ts_prefix_index_add(pool->index, previous, own, sequence->pages[sequence->published++]);
        }
    }
    ts_sequence_states *states = &sequence->states;
    if (states->resumed.length < sequence->length) {
        let_state_go(pool, &states->resumed);
    }
    if (states->saving.state != 0 && states->saving.length <= sequence->length) {
        ts_state_pool_save(pool->states, states->saving.state,
                           sequence->pages[states->saving.length / TS_PAGE_TOKENS - 1]);
        let_state_go(pool, &states->saving);
    }
}

/* From the end, so that a cached prefix is later shortened rather than cut off from its start. */
void ts_page_pool_release(ts_page_pool *pool, ts_kv_sequence *sequence) {
    while (sequence->page_count > 0) {
        let_go(pool, sequence->pages[--sequence->page_count]);
    }
    let_state_go(pool, &sequence->states.resumed);
    let_state_go(pool, &sequence->states.saving);
    ts_state_pool_let_go(pool->states, sequence->states.own);
    free(sequence->pages);
    *sequence = (ts_kv_sequence){0};
}
