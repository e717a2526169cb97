/* Collectives among threads, each with a CPU device of its own. test_links.c has a GPU's, and tests/ranks NCCL's. */
#include "tests/support/ranks.h"
#include "tests/support/values.h"

#include <stdio.h>
#include <string.h>

/* Sizes on both sides of the change from one exchange to two, and beyond one round of the transport. */
static const int COUNTS[] = {1, 7, 4099, 70001, 300007};
enum {
    MOST = 300007
};

typedef struct sums {
    ts_dtype wire;
    ts_sum_way way;
    float *parts[TS_MAX_RANKS];                     /* [MOST] */
    float *results[TS_MAX_RANKS][COUNT_OF(COUNTS)]; /* of the first COUNTS[i] */
} sums;

static void sum_each_count(void *context, ts_device *device, int rank, int ranks, ts_collective *collective) {
    sums *all = context;
    must(ts_collective_probe(collective, &(ts_sum_setup){1, all->wire, all->way}, &(ts_sum_survey){0}));
    ts_arena *arena;
    must(ts_arena_create(device, &arena));
    for (int i = 0; i < COUNT_OF(COUNTS); i++) {
        memcpy(all->results[rank][i], all->parts[rank], COUNTS[i] * sizeof(float));
        void *scratch = ts_arena_alloc(arena, ts_sum_scratch_bytes(ranks, COUNTS[i], all->wire));
        ts_collective_all_reduce(collective, &(ts_sum_params){all->results[rank][i], 1, COUNTS[i], all->wire, scratch});
    }
    must(ts_device_sync(device));
    ts_arena_destroy(arena);
}

static void check_sums(int ranks, ts_dtype wire, ts_sum_way way) {
    sums all = {.wire = wire, .way = way};
    float *expected = HOST_ARRAY(float, MOST);
    for (int rank = 0; rank < ranks; rank++) {
        all.parts[rank] = random_floats(MOST, (float)(1 << rank % 5));
        for (int i = 0; i < MOST; i++) {
            expected[i] += round_to(wire, all.parts[rank][i]);
        }
        for (int i = 0; i < COUNT_OF(COUNTS); i++) {
            all.results[rank][i] = HOST_ARRAY(float, COUNTS[i]);
        }
    }
    for (int i = 0; i < MOST; i++) {
        expected[i] = round_to(wire, expected[i]);
    }
    run_as_ranks(ranks, sum_each_count, &all);
    for (int i = 0; i < ranks * COUNT_OF(COUNTS); i++) {
        int count = COUNTS[i % COUNT_OF(COUNTS)];
        name_case("rank %d of %d, %d values in %s by %s", i / COUNT_OF(COUNTS), ranks, count, ts_dtype_name(wire),
                  TS_SUM_WAY_NAMES[way]);
        expect_same_bits("sum", all.results[i / COUNT_OF(COUNTS)][i % COUNT_OF(COUNTS)], expected, count);
    }
    end_case();
}

static void sums_are_in_rank_order_at_every_size(void **state) {
    (void)state;
    static const int rank_counts[] = {2, 3, 7, TS_MAX_RANKS};
    for (int i = 0; i < COUNT_OF(rank_counts); i++) {
        for (ts_sum_way way = TS_SUM_ALL_TO_ALL; way <= TS_SUM_RING; way++) {
            check_sums(rank_counts[i], TS_F32, way);
            check_sums(rank_counts[i], TS_BF16, way);
        }
    }
}

typedef enum partner {
    SOUND,
    GARBLING,
    ABSENT
} partner;

typedef struct probing {
    partner partner;
    ts_sum_way way;
    ts_status status;
    char message[1024];
    ts_sum_survey surveys[2];
} probing;

/* Rank 0 probes. Rank 1 does too, or sums other values in its place, or never comes. */
static void probe_with_partner(void *context, ts_device *device, int rank, int ranks, ts_collective *collective) {
    enum {
        ROWS = 8,
        WIDTH = 7168
    };
    probing *trial = context;
    const ts_sum_setup setup = {WIDTH, TS_BF16, trial->way};
    if (rank == 0) {
        if (trial->partner == ABSENT) {
            ts_device_abandon(device);
        }
        trial->status = ts_collective_probe(collective, &setup, &trial->surveys[0]);
        snprintf(trial->message, sizeof trial->message, "%s", ts_error_message());
    } else if (trial->partner == SOUND) {
        must(ts_collective_probe(collective, &setup, &trial->surveys[1]));
    } else if (trial->partner == GARBLING) {
        ts_arena *arena;
        must(ts_arena_create(device, &arena));
        float *zeros = ts_arena_alloc(arena, sizeof(float) * ROWS * WIDTH);
        void *scratch = ts_arena_alloc(arena, ts_sum_scratch_bytes(ranks, ROWS * WIDTH, TS_BF16));
        ts_collective_all_reduce(collective, &(ts_sum_params){zeros, ROWS, WIDTH, TS_BF16, scratch});
        ts_arena_destroy(arena);
    }
}

static void the_ranks_choose_the_fastest_way_that_works(void **state) {
    (void)state;
    probing sound = {.partner = SOUND};
    run_as_ranks(2, probe_with_partner, &sound);
    EXPECT_EQUAL(sound.status, TS_OK);
    const ts_sum_survey *survey = &sound.surveys[0];
    EXPECT_TRUE(survey->sizes > 0 && survey->ways[TS_SUM_PUSH].failure[0] != '\0');
    for (int size = 0; size < survey->sizes; size++) {
        double ring = survey->ways[TS_SUM_RING].seconds[size];
        double all_to_all = survey->ways[TS_SUM_ALL_TO_ALL].seconds[size];
        EXPECT_TRUE(ring > 0 && all_to_all > 0);
        EXPECT_EQUAL(survey->chosen[size], ring < all_to_all ? TS_SUM_RING : TS_SUM_ALL_TO_ALL);
        EXPECT_EQUAL(sound.surveys[1].chosen[size], survey->chosen[size]);
    }

    probing impossible = {.partner = ABSENT, .way = TS_SUM_PULL};
    run_as_ranks(2, probe_with_partner, &impossible);
    EXPECT(strstr(impossible.message, "--all-reduce pull cannot be used") != NULL, "%s", impossible.message);
}

static void the_probe_finds_wrong_data_and_a_missing_rank(void **state) {
    (void)state;
    probing garbled = {.partner = GARBLING};
    run_as_ranks(2, probe_with_partner, &garbled);
    EXPECT_EQUAL(garbled.status, TS_INTERNAL);
    EXPECT(strstr(garbled.message, "trial sum") && strstr(garbled.message, "/dev/shm"), "%s", garbled.message);

    probing alone = {.partner = ABSENT};
    run_as_ranks(2, probe_with_partner, &alone);
    EXPECT_EQUAL(alone.status, TS_UNAVAILABLE);
}

static void the_advice_for_gpus_names_a_setting(void **state) {
    (void)state;
    char advice[TS_ADVICE_BYTES];
    ts_collective_advice(TS_DEVICE_CUDA, 0, advice); /* no ranks need no shared memory */
    EXPECT(strstr(advice, "NCCL_P2P_DISABLE") != NULL, "%s", advice);
    ts_collective_advice(TS_DEVICE_CUDA, 1 << 30, advice); /* more than any /dev/shm holds */
    EXPECT(strstr(advice, "--shm-size") != NULL, "%s", advice);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(sums_are_in_rank_order_at_every_size),
        HARNESS_TEST(the_ranks_choose_the_fastest_way_that_works),
        HARNESS_TEST(the_probe_finds_wrong_data_and_a_missing_rank),
        HARNESS_TEST(the_advice_for_gpus_names_a_setting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
