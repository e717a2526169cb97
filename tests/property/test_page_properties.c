/* Sequences that reserve, attach, commit, publish and release at random, against a model that remembers what was
 * written to every page and finds prefixes by looking at all of them. */
#include "common/cache/pages.h"
#include "tests/property/property.h"

#include <string.h>

enum {
    MAX_POOL_PAGES = 24,
    SEQUENCES = 6,
    SEQUENCE_PAGES = 6,
    MAX_TOKENS = SEQUENCE_PAGES * TS_PAGE_TOKENS,
    STEPS = 300,
};

typedef struct page {
    /* Its keys and values stand for all the tokens from position 0 up to `end`, which is 0 if it holds rubbish. */
    int32_t tokens[MAX_TOKENS];
    int end;
    bool published;
    int released_at;
} page;

typedef struct sequence {
    ts_kv_sequence kv;
    int32_t tokens[MAX_TOKENS]; /* committed, and still to come */
} sequence;

typedef struct world {
    dice *random;
    ts_page_pool *pool;
    int page_count, clock;
    page pages[MAX_POOL_PAGES];
    sequence sequences[SEQUENCES];
} world;

static struct { int hits, merges, evictions, refusals; } seen;

/* ---- The model ---- */

static int owners(const world *all, int32_t id) {
    int count = 0;
    for (const sequence *each = all->sequences; each < all->sequences + SEQUENCES; each++) {
        for (int i = 0; i < each->kv.page_count; i++) {
            count += each->kv.pages[i] == id;
        }
    }
    return count;
}

static bool stands_for(const page *held, const int32_t *tokens, int end) {
    return held->end == end && memcmp(held->tokens, tokens, (size_t)end * sizeof *tokens) == 0;
}

/* The published page that could be page `index` of these tokens, or -1. */
static int32_t find(const world *all, const int32_t *tokens, int index) {
    for (int32_t id = 0; id < all->page_count; id++) {
        if (all->pages[id].published && stands_for(&all->pages[id], tokens, (index + 1) * TS_PAGE_TOKENS)) {
            return id;
        }
    }
    return -1;
}

static void check_counts(const world *all) {
    int owned = 0, cached = 0, blank = 0;
    for (int32_t id = 0; id < all->page_count; id++) {
        *(owners(all, id) > 0 ? &owned : all->pages[id].published ? &cached : &blank) += TS_PAGE_TOKENS;
    }
    HOLDS(ts_page_pool_owned_tokens(all->pool) == owned && ts_page_pool_cached_tokens(all->pool) == cached);
    HOLDS(ts_page_pool_free_tokens(all->pool) == blank + cached);
    HOLDS(ts_page_pool_total_tokens(all->pool) == owned + cached + blank);
}

/* A sequence may write anywhere past its committed tokens, as a rejected tree does. So this spoils those pages too. */
static void check_pages(world *all, const sequence *one) {
    HOLDS(one->kv.length <= one->kv.page_count * TS_PAGE_TOKENS);
    for (int i = 0; i < one->kv.page_count; i++) {
        int32_t id = one->kv.pages[i];
        HOLDS(id >= 0 && id < all->page_count);
        int end = (i + 1) * TS_PAGE_TOKENS;
        if (end > one->kv.length) {
            HOLDS(owners(all, id) == 1 && !all->pages[id].published);
            end = one->kv.length;
        }
        if (end > i * TS_PAGE_TOKENS) {
            HOLDS(stands_for(&all->pages[id], one->tokens, end));
        } else {
            all->pages[id].end = 0;
        }
    }
}

/* ---- Steps ---- */

/* Pages of text differ in one token at most, and the same ones come at every position. */
static void roll_tokens(dice *random, sequence *one) {
    memset(one->tokens, 0, sizeof one->tokens);
    for (int32_t *text = one->tokens; text < one->tokens + MAX_TOKENS; text += TS_PAGE_TOKENS) {
        if (one_in(random, 3)) {
            text[one_in(random, 2) ? 0 : TS_PAGE_TOKENS - 1] = 1;
        }
    }
}

static int roll_length(dice *random) {
    return one_in(random, 2) ? roll(random, 0, MAX_TOKENS) : roll(random, 0, SEQUENCE_PAGES) * TS_PAGE_TOKENS;
}

static void check_eviction(const world *all, const page *evicted) {
    for (int32_t id = 0; id < all->page_count; id++) {
        const page *spared = &all->pages[id];
        HOLDS(owners(all, id) > 0 || (spared->published && spared->released_at > evicted->released_at));
    }
    seen.evictions++;
}

static bool reserve(world *all, sequence *one, int tokens) {
    int held = one->kv.page_count;
    int wanted = (tokens + TS_PAGE_TOKENS - 1) / TS_PAGE_TOKENS;
    bool fits = (wanted - held) * TS_PAGE_TOKENS <= ts_page_pool_free_tokens(all->pool);
    HOLDS(ts_page_pool_reserve(all->pool, &one->kv, tokens) == (fits ? TS_OK : TS_EXHAUSTED));
    HOLDS(one->kv.page_count == (fits && wanted > held ? wanted : held));
    for (int i = held; i < one->kv.page_count; i++) {
        page *taken = &all->pages[one->kv.pages[i]];
        if (taken->published) {
            check_eviction(all, taken);
        }
        taken->published = false;
    }
    seen.refusals += !fits;
    return fits;
}

static void commit(world *all, sequence *one) {
    int length = roll_length(all->random);
    if (length <= one->kv.length || !reserve(all, one, length)) {
        return;
    }
    for (; one->kv.length < length; one->kv.length++) {
        page *written = &all->pages[one->kv.pages[one->kv.length / TS_PAGE_TOKENS]];
        written->end = one->kv.length + 1;
        if (written->end % TS_PAGE_TOKENS == 0 || written->end == length) {
            memcpy(written->tokens, one->tokens, sizeof written->tokens);
        }
    }
}

static void attach(world *all, sequence *one) {
    int count = roll_length(all->random);
    int length = one->kv.length;
    bool all_published = length % TS_PAGE_TOKENS == 0;
    for (int i = 0; i < length / TS_PAGE_TOKENS; i++) {
        all_published = all_published && all->pages[one->kv.pages[i]].published;
    }
    while (all_published && length + TS_PAGE_TOKENS <= count && find(all, one->tokens, length / TS_PAGE_TOKENS) >= 0) {
        length += TS_PAGE_TOKENS;
        seen.hits++;
    }
    int held = one->kv.page_count;
    ts_page_pool_attach(all->pool, &one->kv, one->tokens, count);
    HOLDS(one->kv.length == length);
    HOLDS(one->kv.page_count == (length / TS_PAGE_TOKENS > held ? length / TS_PAGE_TOKENS : held));
}

static void publish(world *all, sequence *one) {
    ts_kv_sequence before = one->kv;
    int32_t expected[SEQUENCE_PAGES] = {0};
    for (int i = 0; i < before.length / TS_PAGE_TOKENS; i++) {
        int32_t known = find(all, one->tokens, i);
        expected[i] = known >= 0 ? known : before.pages[i];
        all->pages[expected[i]].published = true;
        seen.merges += expected[i] != before.pages[i];
    }
    ts_page_pool_publish(all->pool, &one->kv, one->tokens);
    HOLDS(one->kv.length == before.length && one->kv.page_count == before.page_count);
    for (int i = 0; i < before.length / TS_PAGE_TOKENS; i++) {
        HOLDS(one->kv.pages[i] == expected[i]);
    }
}

/* The end of a prefix counts as the older, since the rest is of use without it. */
static void release(world *all, sequence *one) {
    for (int i = one->kv.page_count - 1; i >= 0; i--) {
        all->pages[one->kv.pages[i]].released_at = ++all->clock;
    }
    ts_page_pool_release(all->pool, &one->kv);
    HOLDS(one->kv.pages == NULL && one->kv.page_count == 0 && one->kv.length == 0 && one->kv.published == 0);
    roll_tokens(all->random, one);
}

static void reserve_ahead(world *all, sequence *one) {
    reserve(all, one, roll_length(all->random));
}

static void page_against_the_model(dice *random) {
    static void (*const CHOICES[])(world *, sequence *) = {reserve_ahead, attach,  attach,  commit, commit,
                                                           publish,       publish, release, release};
    world all = {.random = random, .page_count = roll(random, 1, MAX_POOL_PAGES)};
    HOLDS(ts_page_pool_create(all.page_count, 0, &all.pool) == TS_OK);
    for (int step = 0; step < STEPS; step++) {
        sequence *one = &all.sequences[roll(random, 0, SEQUENCES - 1)];
        CHOICES[roll(random, 0, COUNT(CHOICES) - 1)](&all, one);
        for (int i = 0; i < SEQUENCES; i++) {
            check_pages(&all, &all.sequences[i]);
        }
        check_counts(&all);
    }
    for (int i = 0; i < SEQUENCES; i++) {
        release(&all, &all.sequences[i]);
    }
    HOLDS(ts_page_pool_free_tokens(all.pool) == all.page_count * TS_PAGE_TOKENS);
    HOLDS(ts_page_pool_reserve(all.pool, &all.sequences[0].kv, all.page_count * TS_PAGE_TOKENS) == TS_OK);
    HOLDS(ts_page_pool_cached_tokens(all.pool) == 0);
    ts_page_pool_release(all.pool, &all.sequences[0].kv);
    ts_page_pool_destroy(all.pool);
}

static void pages_add_up_and_hits_hold_the_same_tokens(void **state) {
    (void)state;
    try_cases(1000, page_against_the_model);
    assert_true(seen.hits >= 1000 && seen.merges >= 1000 && seen.evictions >= 1000 && seen.refusals >= 1000);
}

int main(int argc, char **argv) {
    choose_seed(argc, argv);
    const struct CMUnitTest tests[] = {cmocka_unit_test(pages_add_up_and_hits_hold_the_same_tokens)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
