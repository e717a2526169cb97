/* Checked, timed trials of every way to sum, before any weights are loaded. Peer access can be reported and yet lose
 * data, and which way is fastest depends on the board. */
#include "kernels/base/clock.h"
#include "kernels/math/noise.h"
#include "kernels/runtime/transport.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const int TRIAL_ROWS[TS_SUM_SIZES] = {8, 64, 1024};
static const int TIMED_SUMS[TS_SUM_SIZES] = {32, 16, 2};
static const double TRIAL_PATIENCE_SECONDS = 2;
/* A prompt's sums over a link run beside its products, so they cost about this much of their time. */
static const double OVERLAPPED_SHARE = 0.5;

/* An operator who has turned one of NCCL's paths off has found it broken. */
static const char *const SWITCHES[TS_SUM_WAYS] = {
    [TS_SUM_PUSH] = "NCCL_P2P_DISABLE", [TS_SUM_PULL] = "NCCL_P2P_DISABLE", [TS_SUM_HOST] = "NCCL_SHM_DISABLE"};

typedef struct prober {
    ts_collective *collective;
    ts_sum_survey *survey;
    bool is_brief;                  /* The ranks take turns on one GPU, or are CPUs, so their times mean little. */
    float *own, *expected, *staged; /* [the most rows, width], in host memory */
    ts_sum_params sum;
    ts_norm_params norm;
    int timed_sums;
} prober;

static float on_wire(ts_dtype wire, float value) {
    uint32_t narrow;
    ts_convert(&narrow, wire, &value, TS_F32, 1);
    ts_convert(&value, TS_F32, &narrow, wire, 1);
    return value;
}

/* Ranks' values differ in size, so that another order of addition would round differently. */
static void draw_values(const prober *self, size_t count) {
    enum {
        PERIOD = 65521 /* a prime, so no two rows or slices are alike */
    };
    const ts_membership *membership = &self->collective->membership;
    for (size_t i = 0; i < count && i < PERIOD; i++) {
        float total = 0.0F;
        for (int rank = 0; rank < membership->ranks; rank++) {
            float value = ldexpf((float)(int32_t)ts_mix64(i * TS_MAX_RANKS + rank), rank % 4 * 6 - 40);
            self->own[i] = rank == membership->rank ? value : self->own[i];
            total += on_wire(self->sum.wire, value);
        }
        self->expected[i] = on_wire(self->sum.wire, total);
    }
    for (size_t i = PERIOD; i < count; i++) {
        self->own[i] = self->own[i - PERIOD];
        self->expected[i] = self->expected[i - PERIOD];
    }
}

/* The sign tells this sum from what an earlier one left. */
static ts_status check_sum(const prober *self, float sign) {
    ts_device *device = self->collective->device;
    size_t count = (size_t)self->sum.rows * self->sum.width;
    for (size_t i = 0; i < count; i++) {
        self->staged[i] = sign * self->own[i];
    }
    ts_device_copy(device, self->sum.values, self->staged, count * sizeof(float));
    ts_collective_all_reduce(self->collective, &self->sum);
    ts_device_copy(device, self->staged, self->sum.values, count * sizeof(float));
    TS_TRY(ts_device_sync(device));
    for (size_t i = 0; i < count; i++) {
        if (self->staged[i] != sign * self->expected[i]) {
            return TS_FAIL(TS_INTERNAL, "a trial sum over the ranks gave %.9g, not %.9g", self->staged[i],
                           sign * self->expected[i]);
        }
    }
    return TS_OK;
}

static void enqueue_sums(void *context) {
    const prober *self = context;
    for (int i = 0; i < self->timed_sums; i++) {
        ts_op_all_reduce_norm(self->collective, &self->sum, &self->norm);
    }
}

/* In a graph, as a step has them. The first replay records it, and brings the ranks into step. */
static ts_status time_sums(prober *self, ts_sum_way way, double *seconds) {
    ts_device *device = self->collective->device;
    const uintptr_t key[] = {(uintptr_t)self, way, self->sum.rows};
    *seconds = INFINITY;
    for (int replay = 0; replay < (self->is_brief ? 1 : 4); replay++) {
        double start = ts_clock_seconds();
        ts_device_replay(device, key, sizeof key, enqueue_sums, self);
        TS_TRY(ts_device_sync(device));
        *seconds = fmin(*seconds, (ts_clock_seconds() - start) / self->timed_sums);
    }
    return TS_OK;
}

static ts_status try_sizes(prober *self, ts_sum_way way, double *seconds) {
    for (int size = 0; size < TS_SUM_SIZES && size < self->survey->sizes; size++) {
        self->collective->ways[size] = way;
        self->sum.rows = self->norm.rows = TRIAL_ROWS[size];
        self->timed_sums = self->is_brief ? 1 : TIMED_SUMS[size];
        TS_TRY(check_sum(self, 1.0F));
        TS_TRY(time_sums(self, way, &seconds[size]));
        TS_TRY(self->is_brief ? TS_OK : check_sum(self, -1.0F));
    }
    return TS_OK;
}

static ts_status check_switch(ts_sum_way way) {
    const char *value = getenv(SWITCHES[way]);
    return value != NULL && strtol(value, NULL, 0) != 0 ? TS_FAIL(TS_UNAVAILABLE, "%s is set", SWITCHES[way]) : TS_OK;
}

static ts_status try_link(prober *self, ts_sum_setup setup, ts_sum_way way, double *seconds) {
    ts_collective *collective = self->collective;
    const ts_link_operations *links = ts_transport_of(collective)->links;
    if (links == NULL || !collective->membership.one_host) {
        return TS_FAIL(TS_UNSUPPORTED, "it is only for the GPUs of one host");
    }
    TS_TRY(setup.way == TS_SUM_AUTO ? ts_collective_agree(collective, check_switch(way)) : TS_OK);
    setup.way = way;
    TS_TRY(links->open(collective, &setup, &collective->links[way]));
    return ts_collective_agree(collective, try_sizes(self, way, seconds));
}

/* A link that fails is passed over, unless it was asked for. The exchanges are all that ranks have to agree by. */
static ts_status try_way(prober *self, const ts_sum_setup *setup, ts_sum_way way) {
    double own[TS_SUM_SIZES] = {0};
    double all[TS_MAX_RANKS][TS_SUM_SIZES];
    if (!ts_is_link(way)) {
        TS_TRY(try_sizes(self, way, own));
    } else if (try_link(self, *setup, way, own) != TS_OK) {
        snprintf(self->survey->ways[way].failure, TS_SUM_FAILURE_BYTES, "%s", ts_error_message());
        return setup->way == way ? TS_FAIL(TS_UNAVAILABLE, "--all-reduce %s cannot be used: %s", TS_SUM_WAY_NAMES[way],
                                           ts_error_message())
                                 : TS_OK;
    }
    TS_TRY(ts_collective_share(self->collective, all, own, sizeof own));
    for (int i = 0; i < self->collective->membership.ranks * TS_SUM_SIZES; i++) {
        double *slowest = &self->survey->ways[way].seconds[i % TS_SUM_SIZES];
        *slowest = fmax(*slowest, all[i / TS_SUM_SIZES][i % TS_SUM_SIZES]);
    }
    return TS_OK;
}

static ts_sum_way fastest_way(const ts_sum_survey *survey, int size) {
    ts_sum_way best = TS_SUM_ALL_TO_ALL;
    double least = INFINITY;
    for (ts_sum_way way = TS_SUM_PUSH; way < TS_SUM_WAYS; way++) {
        bool overlaps = ts_is_link(way) && size == TS_SUM_SIZES - 1;
        double cost = survey->ways[way].seconds[size] * (overlaps ? OVERLAPPED_SHARE : 1);
        if (cost > 0 && cost < least) {
            best = way;
            least = cost;
        }
    }
    return best;
}

static void choose(ts_collective *collective, ts_sum_survey *survey) {
    bool is_used[TS_SUM_WAYS] = {false};
    for (int size = 0; size < TS_SUM_SIZES; size++) {
        collective->ways[size] = survey->chosen[size] = fastest_way(survey, ts_min(size, survey->sizes - 1));
        is_used[survey->chosen[size]] = true;
    }
    for (ts_sum_way way = TS_SUM_PUSH; ts_is_link(way); way++) {
        if (!is_used[way]) {
            ts_collective_close_link(collective, way);
        }
    }
}

static ts_status run_trials(prober *self, ts_arena *arena, const ts_sum_setup *setup) {
    ts_collective *collective = self->collective;
    int ranks = collective->membership.ranks;
    int rows = TRIAL_ROWS[self->survey->sizes - 1];
    size_t bytes = sizeof(float) * rows * setup->width;
    self->own = ts_arena_alloc_record(arena, bytes);
    self->expected = ts_arena_alloc_record(arena, bytes);
    self->staged = ts_arena_alloc_host(arena, bytes);
    self->sum = (ts_sum_params){
        .values = ts_arena_alloc(arena, bytes),
        .width = setup->width,
        .wire = setup->wire,
        .scratch = ts_arena_alloc(arena, ts_sum_scratch_bytes(ranks, rows * setup->width, setup->wire))};
    self->norm = (ts_norm_params){.out = ts_arena_view(arena, setup->wire, rows, setup->width),
                                  .in = ts_arena_view(arena, TS_F32, rows, setup->width),
                                  .addend = self->sum.values,
                                  .weight = ts_arena_alloc(arena, sizeof(float) * setup->width),
                                  .epsilon = 1.0F,
                                  .width = setup->width};
    TS_TRY(ts_device_sync(collective->device));
    draw_values(self, bytes / sizeof(float));
    for (ts_sum_way way = TS_SUM_PUSH; way < TS_SUM_WAYS; way++) {
        TS_TRY(setup->way == TS_SUM_AUTO || setup->way == way ? try_way(self, setup, way) : TS_OK);
    }
    choose(collective, self->survey);
    /* Sampling under rules makes an all-to-all, whichever way the sums take. */
    ts_collective_all_to_all(collective, self->sum.scratch, self->sum.values, sizeof(float), sizeof(float));
    return ts_device_sync(collective->device);
}

ts_status ts_collective_probe(ts_collective *collective, const ts_sum_setup *setup, ts_sum_survey *out) {
    prober self = {.collective = collective,
                   .survey = out,
                   .is_brief = collective->membership.shares_gpu || collective->device->info.kind == TS_DEVICE_CPU};
    *out = (ts_sum_survey){.sizes = self.is_brief ? TS_SUM_SIZES - 1 : TS_SUM_SIZES};
    memcpy(out->rows, TRIAL_ROWS, sizeof TRIAL_ROWS);
    collective->patience_seconds = self.is_brief ? setup->patience_seconds : TRIAL_PATIENCE_SECONDS;
    ts_arena *arena;
    TS_TRY(ts_arena_create(collective->device, &arena));
    ts_status status = run_trials(&self, arena, setup);
    ts_arena_destroy(arena);
    collective->patience_seconds = setup->patience_seconds;
    return ts_with_advice(collective->device, collective->membership.ranks, status);
}
