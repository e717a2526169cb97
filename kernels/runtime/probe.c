/* A timed, checked trial of a collective, for finding a broken link before any weights are loaded. */
#include "kernels/base/clock.h"
#include "kernels/runtime/transport.h"

/* One token of Kimi's residual stream and 64, which take the two kinds of sum. */
enum {
    SMALL_COUNT = 7168,
    LARGE_COUNT = 64 * SMALL_COUNT,
    TIMED_SUMS = 3
};

typedef struct trial {
    ts_collective *collective;
    float *host_values;
    ts_sum_params sum;
} trial;

/* Whole numbers whose sum over 16 ranks is exact in BF16. */
static float value_of(int rank, int index) {
    return (float)((index + 5 * rank + index / 251) % 13);
}

static ts_status check_sum(const trial *self) {
    const ts_membership *membership = &self->collective->membership;
    ts_device *device = self->collective->device;
    size_t bytes = self->sum.count * sizeof(float);
    for (int i = 0; i < self->sum.count; i++) {
        self->host_values[i] = value_of(membership->rank, i);
    }
    ts_device_copy(device, self->sum.values, self->host_values, bytes);
    ts_collective_all_reduce(self->collective, &self->sum);
    ts_device_copy(device, self->host_values, self->sum.values, bytes);
    TS_TRY(ts_device_sync(device));
    for (int i = 0; i < self->sum.count; i++) {
        float expected = 0.0F;
        for (int rank = 0; rank < membership->ranks; rank++) {
            expected += value_of(rank, i);
        }
        if (self->host_values[i] != expected) {
            return TS_FAIL(TS_INTERNAL, "a trial sum over the ranks gave %g, not %g", self->host_values[i], expected);
        }
    }
    return TS_OK;
}

static ts_status time_sum(trial *self, int count, size_t *bytes, double *seconds) {
    self->sum.count = count;
    TS_TRY(check_sum(self));
    double start = ts_clock_seconds();
    for (int i = 0; i < TIMED_SUMS; i++) {
        ts_collective_all_reduce(self->collective, &self->sum);
    }
    TS_TRY(ts_device_sync(self->collective->device));
    *seconds = (ts_clock_seconds() - start) / TIMED_SUMS;
    *bytes = count * ts_dtype_size(self->sum.wire);
    return TS_OK;
}

static ts_status run_trials(ts_collective *collective, ts_arena *arena, ts_collective_timing *out) {
    trial self = {.collective = collective, .sum.wire = TS_BF16};
    self.host_values = ts_arena_alloc_host(arena, LARGE_COUNT * sizeof(float));
    self.sum.values = ts_arena_alloc(arena, LARGE_COUNT * sizeof(float));
    self.sum.scratch = ts_arena_alloc(arena, ts_sum_scratch_bytes(collective->membership.ranks, LARGE_COUNT, TS_BF16));
    TS_TRY(ts_device_sync(collective->device));
    TS_TRY(time_sum(&self, SMALL_COUNT, &out->small_bytes, &out->small_seconds));
    return time_sum(&self, LARGE_COUNT, &out->large_bytes, &out->large_seconds);
}

ts_status ts_collective_probe(ts_collective *collective, ts_collective_timing *out) {
    ts_arena *arena;
    TS_TRY(ts_arena_create(collective->device, &arena));
    ts_status status = run_trials(collective, arena, out);
    ts_arena_destroy(arena);
    return ts_with_advice(collective->device, collective->membership.ranks, status);
}
