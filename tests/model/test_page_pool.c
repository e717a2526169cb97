/* The page pool: no page has two owners, and none is lost. */
#include "tests/model/runner.h"

#include <limits.h>

enum {
    PAGES = 20,
    TOKENS = PAGES * TS_PAGE_TOKENS,
    SEQUENCES = 6,
};

static void destroy_pool(void *pool) {
    ts_page_pool_destroy(pool);
}

static ts_page_pool *new_pool(void) {
    ts_page_pool *pool = NULL;
    EXPECT_OK(ts_page_pool_create(PAGES, &pool));
    defer(destroy_pool, pool);
    return pool;
}

static void a_sequence_grows_by_whole_pages_and_keeps_those_it_has(void **state) {
    (void)state;
    ts_page_pool *pool = new_pool();
    ts_kv_sequence *sequence = new_sequence(pool);
    EXPECT_OK(ts_page_pool_reserve(pool, sequence, TS_PAGE_TOKENS));
    EXPECT_EQUAL(sequence->page_count, 1);
    int32_t first = sequence->pages[0];
    EXPECT_OK(ts_page_pool_reserve(pool, sequence, TS_PAGE_TOKENS + 1));
    EXPECT_OK(ts_page_pool_reserve(pool, sequence, 1));
    EXPECT_TRUE(sequence->page_count == 2 && sequence->pages[0] == first && sequence->length == 0);
    sequence->length = 5;
    ts_page_pool_release(pool, sequence);
    EXPECT_TRUE(sequence->page_count == 0 && sequence->pages == NULL && sequence->length == 0);
    EXPECT_EQUAL(ts_page_pool_free_tokens(pool), TOKENS);
}

static void a_request_beyond_the_pool_changes_nothing(void **state) {
    (void)state;
    ts_page_pool *pool = new_pool();
    ts_kv_sequence *sequence = new_sequence(pool);
    EXPECT_OK(ts_page_pool_reserve(pool, sequence, 1));
    EXPECT_EQUAL(ts_page_pool_reserve(pool, sequence, TOKENS + 1), TS_EXHAUSTED);
    EXPECT_EQUAL(ts_page_pool_reserve(pool, sequence, INT_MAX), TS_EXHAUSTED);
    EXPECT_EQUAL(sequence->page_count, 1);
    EXPECT_OK(ts_page_pool_reserve(pool, sequence, TOKENS));
    EXPECT_EQUAL(ts_page_pool_free_tokens(pool), 0);
}

static void expect_accounted(const ts_page_pool *pool, ts_kv_sequence *const *sequences) {
    bool owned[PAGES] = {0};
    int tokens = ts_page_pool_free_tokens(pool);
    for (int s = 0; s < SEQUENCES; s++) {
        for (int i = 0; i < sequences[s]->page_count; i++, tokens += TS_PAGE_TOKENS) {
            int page = sequences[s]->pages[i];
            EXPECT(page >= 0 && page < PAGES && !owned[page], "page %d is not the sequence's to own", page);
            owned[page] = true;
        }
    }
    EXPECT_EQUAL(tokens, ts_page_pool_total_tokens(pool));
}

static void free_and_owned_pages_always_add_up(void **state) {
    (void)state;
    ts_page_pool *pool = new_pool();
    ts_kv_sequence *sequences[SEQUENCES];
    for (int s = 0; s < SEQUENCES; s++) {
        sequences[s] = new_sequence(pool);
    }
    int refusals = 0;
    for (int round = 0; round < 2000; round++) {
        ts_kv_sequence *sequence = sequences[random_below(SEQUENCES)];
        int tokens = random_below(TOKENS / 2);
        bool fits = tokens <= sequence->page_count * TS_PAGE_TOKENS + ts_page_pool_free_tokens(pool);
        if (round % 4 == 0) {
            ts_page_pool_release(pool, sequence);
        } else {
            EXPECT_EQUAL(ts_page_pool_reserve(pool, sequence, tokens), fits ? TS_OK : TS_EXHAUSTED);
            refusals += !fits;
        }
        expect_accounted(pool, sequences);
    }
    EXPECT_TRUE(refusals > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(a_sequence_grows_by_whole_pages_and_keeps_those_it_has),
        HARNESS_TEST(a_request_beyond_the_pool_changes_nothing),
        HARNESS_TEST(free_and_owned_pages_always_add_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
