/* Collectives among threads, each with a CPU device of its own. NCCL ranks need processes: see tests/ranks. */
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
    float *parts[TS_MAX_RANKS];                     /* [MOST] */
    float *results[TS_MAX_RANKS][COUNT_OF(COUNTS)]; /* of the first COUNTS[i] */
} sums;

static void sum_each_count(void *context, ts_device *device, int rank, int ranks, ts_collective *collective) {
    sums *all = context;
    ts_arena *arena;
    must(ts_arena_create(device, &arena));
    for (int i = 0; i < COUNT_OF(COUNTS); i++) {
        memcpy(all->results[rank][i], all->parts[rank], COUNTS[i] * sizeof(float));
        void *scratch = ts_arena_alloc(arena, ts_sum_scratch_bytes(ranks, COUNTS[i], all->wire));
        ts_collective_all_reduce(collective, &(ts_sum_params){all->results[rank][i], COUNTS[i], all->wire, scratch});
    }
    must(ts_device_sync(device));
    ts_arena_destroy(arena);
}

static void check_sums(int ranks, ts_dtype wire) {
    sums all = {.wire = wire};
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
        name_case("rank %d of %d, %d values in %s", i / COUNT_OF(COUNTS), ranks, count, ts_dtype_name(wire));
        expect_same_bits("sum", all.results[i / COUNT_OF(COUNTS)][i % COUNT_OF(COUNTS)], expected, count);
    }
    end_case();
}

static void sums_are_in_rank_order_at_every_size(void **state) {
    (void)state;
    static const int rank_counts[] = {2, 3, 7, TS_MAX_RANKS};
    for (int i = 0; i < COUNT_OF(rank_counts); i++) {
        check_sums(rank_counts[i], TS_F32);
        check_sums(rank_counts[i], TS_BF16);
    }
}

typedef enum partner {
    SOUND,
    GARBLING,
    ABSENT
} partner;

typedef struct probing {
    partner partner;
    ts_status status;
    char message[1024];
    ts_collective_timing timing;
} probing;

/* Rank 0 probes. Rank 1 does too, or sums other values in its place, or never comes. */
static void probe_with_partner(void *context, ts_device *device, int rank, int ranks, ts_collective *collective) {
    probing *trial = context;
    if (rank == 0) {
        if (trial->partner == ABSENT) {
            ts_device_abandon(device);
        }
        trial->status = ts_collective_probe(collective, &trial->timing);
        snprintf(trial->message, sizeof trial->message, "%s", ts_error_message());
    } else if (trial->partner == SOUND) {
        must(ts_collective_probe(collective, &(ts_collective_timing){0}));
    } else if (trial->partner == GARBLING) {
        enum {
            COUNT = 7168
        };
        ts_arena *arena;
        must(ts_arena_create(device, &arena));
        ts_collective_all_reduce(collective,
                                 &(ts_sum_params){ts_arena_alloc(arena, COUNT * sizeof(float)), COUNT, TS_BF16,
                                                  ts_arena_alloc(arena, ts_sum_scratch_bytes(ranks, COUNT, TS_BF16))});
        ts_arena_destroy(arena);
    }
}

static void the_probe_finds_wrong_data_and_a_missing_rank(void **state) {
    (void)state;
    probing sound = {.partner = SOUND};
    run_as_ranks(2, probe_with_partner, &sound);
    EXPECT_EQUAL(sound.status, TS_OK);
    EXPECT_TRUE(sound.timing.small_bytes < sound.timing.large_bytes && sound.timing.large_seconds > 0);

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
        HARNESS_TEST(the_probe_finds_wrong_data_and_a_missing_rank),
        HARNESS_TEST(the_advice_for_gpus_names_a_setting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
