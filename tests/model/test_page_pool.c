/* The page pool: no page has two owners and none is lost, and a recurrent state is resumed only for its own prefix. */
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

static ts_page_pool *new_pool(int states) {
    ts_page_pool *pool = NULL;
    EXPECT_OK(ts_page_pool_create(PAGES, states, &pool));
    defer(destroy_pool, pool);
    return pool;
}

static void a_sequence_grows_by_whole_pages_and_keeps_those_it_has(void **state) {
    (void)state;
    ts_page_pool *pool = new_pool(0);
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
    ts_page_pool *pool = new_pool(0);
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
    ts_page_pool *pool = new_pool(0);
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

enum {
    STATES = 5,
    LONGEST = 6 * TS_PAGE_TOKENS,
};

/* A prompt, whose pages are each all 0 or all 1. */
typedef struct prompt {
    ts_kv_sequence *sequence;
    int32_t tokens[LONGEST];
    int length; /* 0 while it is closed */
} prompt;

/* What a state holds after that many of the prompt's tokens. */
static int64_t stamp(const prompt *text, int length) {
    int64_t value = length;
    for (int i = 0; i < length; i += TS_PAGE_TOKENS) {
        value = 2 * value + text->tokens[i];
    }
    return value * LONGEST + length;
}

/* Does to the states what a step would. Returns whether it began from a saved one. */
static bool run_piece(ts_page_pool *pool, prompt *text, int64_t held[STATES + 1]) {
    ts_kv_sequence *sequence = text->sequence;
    const ts_sequence_states *states = &sequence->states;
    ts_page_pool_attach(pool, sequence, text->tokens, text->length - 1);
    int rows = ts_page_pool_plan_piece(pool, sequence, 1 + random_below(text->length - sequence->length), text->length);
    if (random_below(4) == 0) {
        return false; /* The step had no room for it after all. */
    }
    bool resumes = states->resumed.state != 0;
    EXPECT_TRUE(rows > 0 && (!resumes || states->resumed.length == sequence->length));
    EXPECT_TRUE(sequence->length == 0 ||
                held[resumes ? states->resumed.state : states->own] == stamp(text, sequence->length));
    if (states->saving.state != 0) {
        EXPECT_TRUE(states->saving.length > sequence->length && states->saving.length <= sequence->length + rows);
        held[states->saving.state] = stamp(text, states->saving.length);
    }
    sequence->length += rows;
    held[states->own] = stamp(text, sequence->length);
    ts_page_pool_publish(pool, sequence, text->tokens);
    return resumes;
}

static void open_prompt(ts_page_pool *pool, prompt *text) {
    text->length = 1 + random_below(LONGEST);
    for (int i = 0; i < LONGEST; i++) {
        text->tokens[i] = i % TS_PAGE_TOKENS == 0 ? random_below(5) == 0 : text->tokens[i - 1];
    }
    ts_page_pool_attach(pool, text->sequence, text->tokens, text->length - 1);
    if (ts_page_pool_reserve(pool, text->sequence, text->length) != TS_OK) {
        ts_page_pool_release(pool, text->sequence);
        text->length = 0;
    }
}

static void every_piece_starts_from_the_state_of_its_own_prefix(void **state) {
    (void)state;
    ts_page_pool *pool = new_pool(STATES);
    prompt *texts = HOST_ARRAY(prompt, SEQUENCES);
    int64_t held[STATES + 1] = {0};
    int resumed = 0;
    for (int round = 0; round < 20000; round++) {
        prompt *text = &texts[random_below(round / 500 % 2 == 0 ? 2 : SEQUENCES)];
        text->sequence = text->sequence != NULL ? text->sequence : new_sequence(pool);
        if (text->length == 0) {
            open_prompt(pool, text);
        } else if (text->sequence->length == text->length || random_below(20) == 0) {
            ts_page_pool_release(pool, text->sequence);
            text->length = 0;
        } else {
            resumed += run_piece(pool, text, held);
        }
    }
    EXPECT(resumed > 100, "only %d pieces resumed", resumed);
    for (int i = 0; i < SEQUENCES; i++) {
        ts_page_pool_release(pool, texts[i].sequence);
    }
    for (int i = 0; i <= STATES; i++) {
        EXPECT_EQUAL(ts_page_pool_reserve(pool, new_sequence(pool), 1), i < STATES ? TS_OK : TS_EXHAUSTED);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(a_sequence_grows_by_whole_pages_and_keeps_those_it_has),
        HARNESS_TEST(a_request_beyond_the_pool_changes_nothing),
        HARNESS_TEST(free_and_owned_pages_always_add_up),
        HARNESS_TEST(every_piece_starts_from_the_state_of_its_own_prefix),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
