/* Sums over links, among ranks that run at once as streams of one GPU, against the separate operations on one stream.
 * Each sum's values follow from the stream that the earlier ones left, so a wrong bit anywhere shows at the end.
 *
 *     test_links cuda [SUMS]     how many sums seven ranks make by each way
 */
#include "kernels/math/noise.h"
#include "tests/support/ranks.h"
#include "tests/support/values.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    STEPS = 125,    /* sums in a graph */
    GRAPHS = 3,     /* of each rank, which differ in their delays */
    HALF_ROWS = 80, /* Steps take the two halves of the rows in turn, so that any may overlap the next. */
    ROWS = 2 * HALF_ROWS,
    POOL = 1 << 16,      /* floats, from which the weights are taken */
    LONGEST_DELAY = 400, /* rows that one thread adds up: some 20 us */
};

static long sums_by_each_way = 5000;

typedef struct trial {
    int ranks;
    ts_sum_setup setup;
    bool overlaps;
    int replays;
    /* On the device. */
    const float *first_stream, *pool;
    float *expected; /* a rank's last state, in host memory */
} trial;

/* One rank's buffers. The stream, the copy and the normed rows lie one after another, in float32. */
typedef struct rank_state {
    const trial *trial;
    ts_device *device;
    ts_collective *collective;
    int rank, graph;
    float *state, *update, *spare;
    float *host_state;
    int wrong_replays;
    char failure[TS_ERROR_MESSAGE_BYTES];
    pthread_t thread;
} rank_state;

static size_t state_floats(const trial *self) {
    return (size_t)3 * ROWS * self->setup.width;
}

static uint64_t choice(int step, int what) {
    return ts_mix64(ts_noise_key(step, what));
}

/* Most sums are small, some fill the channels, and some take several turns. */
static int rows_of(int step) {
    static const int MOST[] = {1, 2, 4, 8, 8, 8, 16, HALF_ROWS};
    return 1 + (int)(choice(step, 0) % MOST[choice(step, 1) % COUNT_OF(MOST)]);
}

static const float *weights_of(const trial *self, int step, int rank) {
    return self->pool + choice(step, 100 + rank) % (POOL / 2) / 4 * 4;
}

static ts_view rows_in(const trial *self, float *buffer, int step) {
    return (ts_view){buffer + (size_t)step % 2 * HALF_ROWS * self->setup.width, TS_F32, self->setup.width};
}

static ts_norm_params norm_of(const rank_state *own, int step) {
    const trial *self = own->trial;
    size_t each = state_floats(self) / 3;
    return (ts_norm_params){.out = rows_in(self, own->state + 2 * each, step),
                            .in = rows_in(self, own->state, step),
                            .addend = rows_in(self, own->update, step).data,
                            .copy = step % 3 == 0 ? rows_in(self, own->state + each, step) : (ts_view){0},
                            .weight = weights_of(self, step, TS_MAX_RANKS),
                            .epsilon = 1e-6F,
                            .rows = rows_of(step),
                            .width = self->setup.width};
}

static void make_update(const rank_state *own, int step, int rank) {
    const trial *self = own->trial;
    ts_norm_params norm = norm_of(own, step);
    ts_op_norm(own->device,
               &(ts_norm_params){rows_in(self, own->update, step), norm.in, .weight = weights_of(self, step, rank),
                                 .epsilon = 1e-6F, .rows = norm.rows, .width = norm.width});
}

/* By a kernel. The streams share the copy engines, where a rank could wait behind one that waits for it. */
static void begin(const rank_state *own) {
    ts_view first = {(float *)own->trial->first_stream, TS_F32, 0};
    ts_op_add_rows(own->device,
                   &(ts_add_rows_params){{own->state, TS_F32, 0}, first, 1, (int)state_floats(own->trial), TS_F32});
}

static void enqueue_rank(void *context) {
    const rank_state *own = context;
    const trial *self = own->trial;
    begin(own);
    for (int step = 0; step < STEPS; step++) {
        make_update(own, step, own->rank);
        uint64_t delay = choice(step, 1000 + own->rank * GRAPHS + own->graph);
        if (delay % 16 == 0) {
            ts_op_add_rows(own->device, &(ts_add_rows_params){{own->spare, TS_F32, 4},
                                                              {(float *)self->pool, TS_F32, 4},
                                                              (int)(delay / 16 % LONGEST_DELAY),
                                                              4,
                                                              TS_F32});
        }
        ts_norm_params norm = norm_of(own, step);
        ts_op_all_reduce_norm(own->collective,
                              &(ts_sum_params){rows_in(self, own->update, step).data, norm.rows, norm.width,
                                               self->setup.wire,
                                               .overlaps = self->overlaps && step % 7 != 0 && step + 1 < STEPS},
                              &norm);
    }
}

static void *run_rank(void *context) {
    rank_state *own = context;
    size_t bytes = state_floats(own->trial) * sizeof(float);
    for (int replay = 0; replay < own->trial->replays; replay++) {
        own->graph = (int)(choice(replay, own->rank) % GRAPHS);
        ts_device_replay(own->device, &own->graph, sizeof own->graph, enqueue_rank, own);
        ts_status status = ts_device_sync(own->device);
        if (status != TS_OK) {
            snprintf(own->failure, sizeof own->failure, "%s", ts_error_message());
            break;
        }
        ts_device_copy(own->device, own->host_state, own->state, bytes);
        must(ts_device_sync(own->device));
        own->wrong_replays += memcmp(own->host_state, own->trial->expected, bytes) != 0;
    }
    return NULL;
}

static rank_state new_state(const trial *self, ts_device *device) {
    return (rank_state){.trial = self,
                        .device = device,
                        .state = device_poisoned(state_floats(self) * sizeof(float)),
                        .update = device_poisoned(sizeof(float) * ROWS * self->setup.width),
                        .spare = device_poisoned(4 * sizeof(float))};
}

static float *plain_sums(const trial *self) {
    rank_state all = new_state(self, test_device());
    int most = HALF_ROWS * self->setup.width;
    ts_view parts = {device_poisoned(sizeof(float) * self->ranks * most), TS_F32, most};
    begin(&all);
    for (int step = 0; step < STEPS; step++) {
        ts_norm_params norm = norm_of(&all, step);
        ts_view update = rows_in(self, all.update, step);
        int count = norm.rows * norm.width;
        for (int rank = 0; rank < self->ranks; rank++) {
            make_update(&all, step, rank);
            ts_op_add_rows(all.device,
                           &(ts_add_rows_params){ts_view_from_row(parts, rank), update, 1, count, self->setup.wire});
        }
        ts_op_add_rows(all.device, &(ts_add_rows_params){update, parts, self->ranks, count, self->setup.wire});
        ts_op_norm(all.device, &norm);
    }
    return download(all.state, state_floats(self) * sizeof(float));
}

static void prepare(trial *self) {
    self->first_stream = upload(random_floats(state_floats(self), 1), state_floats(self) * sizeof(float));
    self->pool = upload(random_floats(POOL, 1), POOL * sizeof(float));
}

static void destroy_device(void *device) {
    ts_device_destroy(device);
}

static void destroy_arena(void *arena) {
    ts_arena_destroy(arena);
}

static void destroy_collective(void *collective) {
    ts_collective_destroy(collective);
}

static void link_ranks(const trial *self, rank_state *ranks) {
    ts_collective *collectives[TS_MAX_RANKS];
    for (int rank = 0; rank < self->ranks; rank++) {
        ts_device *device;
        ts_arena *arena;
        EXPECT_OK(ts_device_create(&(ts_device_options){.kind = TS_DEVICE_CUDA}, &device));
        defer(destroy_device, device);
        EXPECT_OK(ts_collective_create_absent(device, rank, self->ranks, &collectives[rank]));
        defer(destroy_collective, collectives[rank]);
        EXPECT_OK(ts_arena_create(device, &arena));
        defer(destroy_arena, arena);
        ranks[rank] = new_state(self, device);
        ranks[rank].rank = rank;
        ranks[rank].collective = collectives[rank];
        ranks[rank].host_state = ts_arena_alloc_host(arena, state_floats(self) * sizeof(float));
    }
    EXPECT_OK(ts_device_sync(test_device()));
    EXPECT_OK(ts_collective_link_locally(collectives, self->ranks, &self->setup));
}

static void check_trial(trial self) {
    name_case("%d ranks by %s, %d wide in %s", self.ranks, TS_SUM_WAY_NAMES[self.setup.way], self.setup.width,
              ts_dtype_name(self.setup.wire));
    prepare(&self);
    self.expected = plain_sums(&self);
    rank_state ranks[TS_MAX_RANKS];
    link_ranks(&self, ranks);
    for (int i = 0; i < self.ranks * GRAPHS; i++) {
        rank_state *own = &ranks[i / GRAPHS];
        own->graph = i % GRAPHS;
        ts_device_record(own->device, &own->graph, sizeof own->graph, enqueue_rank, own);
        EXPECT_OK(ts_device_sync(own->device));
    }
    for (int rank = 0; rank < self.ranks; rank++) {
        EXPECT_EQUAL(pthread_create(&ranks[rank].thread, NULL, run_rank, &ranks[rank]), 0);
    }
    for (int rank = 0; rank < self.ranks; rank++) {
        pthread_join(ranks[rank].thread, NULL);
    }
    for (int rank = 0; rank < self.ranks; rank++) {
        EXPECT(ranks[rank].failure[0] == '\0', "on rank %d, %s", rank, ranks[rank].failure);
        expect_same_bits("the last replay's rows", ranks[rank].host_state, self.expected, state_floats(&self));
        EXPECT_EQUAL(ranks[rank].wrong_replays, 0);
    }
    end_case();
}

static const double PATIENCE_SECONDS = 2;

static void seven_ranks_keep_every_bit_through_random_delays(void **state) {
    (void)state;
    int replays = (int)((sums_by_each_way + STEPS - 1) / STEPS);
    for (ts_sum_way way = TS_SUM_PUSH; way <= TS_SUM_HOST; way++) {
        check_trial((trial){7, {7168, TS_BF16, way, PATIENCE_SECONDS}, .replays = replays});
        print_message("%d sums by %s\n", replays * STEPS, TS_SUM_WAY_NAMES[way]);
    }
}

/* Some widths end inside a step, and some leave a rank no step of its own. */
static void any_ranks_width_and_type_give_the_plain_sum(void **state) {
    (void)state;
    static const struct {
        int ranks, width;
        ts_dtype wire;
    } CASES[] = {
        {2, 8192, TS_F32}, {3, 2052, TS_BF16}, {5, 196, TS_F32}, {9, 2048, TS_BF16}, {TS_MAX_RANKS, 1100, TS_F32}};
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        for (ts_sum_way way = TS_SUM_PUSH; way <= TS_SUM_HOST; way++) {
            check_trial((trial){CASES[i].ranks, {CASES[i].width, CASES[i].wire, way, PATIENCE_SECONDS}, .replays = 2});
        }
    }
}

static void sums_that_overlap_other_work_change_no_bit(void **state) {
    (void)state;
    for (ts_sum_way way = TS_SUM_PUSH; way <= TS_SUM_HOST; way++) {
        check_trial((trial){3, {7168, TS_BF16, way, PATIENCE_SECONDS}, .overlaps = true, .replays = 4});
    }
}

static void a_missing_rank_is_named_and_the_link_stays_broken(void **state) {
    (void)state;
    trial self = {3, {1024, TS_BF16, TS_SUM_PUSH, .patience_seconds = 0.2}};
    rank_state ranks[3];
    link_ranks(&self, ranks);
    const ts_sum_params sums[] = {
        {ranks[0].update, 2, 1024, TS_BF16}, {ranks[1].update, 2, 1024, TS_BF16}, {ranks[2].update, 2, 1024, TS_BF16}};
    for (int present = 2; present <= 3; present++) {
        for (int rank = 0; rank < present; rank++) {
            ts_collective_all_reduce(ranks[rank].collective, &sums[rank]);
        }
        for (int rank = 0; rank < present; rank++) {
            EXPECT_EQUAL(ts_device_sync(ranks[rank].device), TS_UNAVAILABLE);
            EXPECT(present == 3 || strstr(ts_error_message(), "rank 2's part") != NULL, "%s", ts_error_message());
        }
    }
}

int main(int argc, char **argv) {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1); /* or two ranks' streams might share a queue */
    sums_by_each_way = argc > 2 ? strtol(argv[2], NULL, 10) : sums_by_each_way;
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(seven_ranks_keep_every_bit_through_random_delays),
        HARNESS_TEST(any_ranks_width_and_type_give_the_plain_sum),
        HARNESS_TEST(sums_that_overlap_other_work_change_no_bit),
        HARNESS_TEST(a_missing_rank_is_named_and_the_link_stays_broken),
    };
    return run_on_device(argc, argv, ONE_RUN, tests, COUNT_OF(tests));
}
