/* The sum, residual addition and norm of one rank of seven, whose values cross the bus to host memory in both hops.
 * They have just been written in a real step, so they are not rotated. */
#include "cli/bench/cases.h"
#include "cli/bench/errors.h"
#include "kernels/collective.h"
#include "kernels/profile/random.h"

enum {
    RANKS = 7,
    WIDTH = TS_KIMI_HIDDEN,
    SEGMENT = 64,        /* columns that have one owner */
    SETTLING_CALLS = 16, /* after which what is read stale is the same as what is not */
    MOST_ROWS = 1024,
    CHANNELS = 32, /* Rows so far apart take the same memory in turn, so they get the same values. */
    CHECKED_ROWS = 32,
};

static const int ROWS[] = {1, 8, 16, 32, 64, MOST_ROWS};

typedef struct series {
    ts_suite *suite;
    ts_collective *collective;
    ts_sum_params sum;
    ts_norm_params norm;
} series;

static ts_status prepare(series *self) {
    ts_suite *suite = self->suite;
    TS_TRY(ts_collective_create_absent(suite->device, 0, RANKS, &self->collective));
    TS_TRY(ts_collective_link_locally(&self->collective, 1, &(ts_sum_setup){WIDTH, TS_BF16, TS_SUM_PUSH, 1}));
    ts_view update = ts_arena_view(suite->arena, TS_F32, MOST_ROWS, WIDTH);
    ts_view weight = ts_arena_view(suite->arena, TS_F32, 1, WIDTH);
    for (int row = 0; row < MOST_ROWS; row++) {
        ts_random_fill(suite->device, ts_view_from_row(update, row), 1, WIDTH, 0, 1, row % CHANNELS);
    }
    ts_random_fill(suite->device, weight, 1, WIDTH, 1, 0, 2);
    self->sum = (ts_sum_params){.values = update.data, .width = WIDTH, .wire = TS_BF16};
    self->norm = (ts_norm_params){.out = ts_arena_view(suite->arena, TS_BF16, MOST_ROWS, WIDTH),
                                  .in = ts_arena_view(suite->arena, TS_F32, MOST_ROWS, WIDTH),
                                  .addend = update.data,
                                  .weight = weight.data,
                                  .width = WIDTH};
    return ts_device_sync(suite->device);
}

static void call_sum(void *context, int index) {
    (void)index;
    const series *self = context;
    ts_op_all_reduce_norm(self->collective, &self->sum, &self->norm);
}

/* What the rank reads back as each peer's part is its own for that peer, so neighbouring segments are added up. */
static double error_of_row(const float *update, const uint16_t *normed) {
    double sums[WIDTH] = {0};
    double squares = 0;
    for (int column = 0; column < WIDTH; column++) {
        for (int peer = 0; peer < RANKS; peer++) {
            sums[column] += update[(column / SEGMENT / RANKS * RANKS + peer) * SEGMENT + column % SEGMENT];
        }
        squares += sums[column] * sums[column];
    }
    double error = 0;
    for (int column = 0; column < WIDTH; column++) {
        double expected = sums[column] / sqrt(squares / WIDTH);
        error = ts_worse_error(error, ts_relative_error(ts_widen_bf16(normed[column]), expected, 1));
    }
    return error;
}

static ts_status run_case(series *self, int rows) {
    ts_suite *suite = self->suite;
    TS_TRY(self->collective == NULL ? prepare(self) : TS_OK);
    self->sum.rows = self->norm.rows = rows;
    for (int call = 0; call < SETTLING_CALLS; call++) {
        call_sum(self, call);
    }
    ts_random_fill(suite->device, self->norm.in, rows, WIDTH, 0, 0, 0);
    ts_suite_poison(suite, self->norm.out.data, sizeof(uint16_t) * rows * WIDTH);
    call_sum(self, 0);
    size_t checked = rows < CHECKED_ROWS ? rows : CHECKED_ROWS;
    size_t skipped = rows - checked;
    const float *update = ts_suite_fetch(suite, self->sum.values + skipped * WIDTH, sizeof *update * checked * WIDTH);
    const uint16_t *normed =
        ts_suite_fetch(suite, ts_view_from_row(self->norm.out, skipped).data, sizeof *normed * checked * WIDTH);
    TS_TRY(ts_device_sync(suite->device));
    ts_trial trial = {.call = call_sum, .context = self, .calls = rows < MOST_ROWS ? 122 : 4};
    for (size_t row = 0; row < checked; row++) {
        trial.error = ts_worse_error(trial.error, error_of_row(update + row * WIDTH, normed + row * WIDTH));
    }
    return ts_suite_finish(suite, &trial);
}

void ts_sum_cases(ts_suite *suite) {
    series self = {.suite = suite};
    ts_status status = TS_OK;
    for (int i = 0; i < TS_COUNT_OF(ROWS) && status == TS_OK; i++) {
        if (!ts_suite_begin(suite, "sum/rows%d", ROWS[i])) {
            continue;
        }
        if (ts_device_describe(suite->device)->kind != TS_DEVICE_CUDA) {
            ts_scoreboard_say(&suite->board, "The sum/ cases are left out: they need a GPU");
            break;
        }
        status = run_case(&self, ROWS[i]);
    }
    ts_suite_end_series(suite, status);
    ts_collective_destroy(self.collective);
}
