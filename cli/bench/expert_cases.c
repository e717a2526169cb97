/* INT4 experts: the gate and up product and then the down product, under a new uniform routing for each call. */
#include "cli/bench/cases.h"
#include "cli/bench/errors.h"
#include "cli/bench/planted.h"
#include "common/weights/shard.h"
#include "kernels/ops.h"
#include "kernels/profile/random.h"

enum {
    EXPERTS = 384,
    TOP_K = 8,
    WHOLE_WIDTH = 2048,
    MOST_ROWS = 512,
    MOST_CALLS = 128,
    CHECKED_EXPERTS = TOP_K,
    PLAN_ALIGNMENT = 256,
};

static const struct {
    int ranks;
    const char *width;
    ts_score_group group;
} SHARES[] = {{1, "2048", TS_GROUP_EXPERTS}, {8, "256", TS_GROUP_EXPERTS}, {7, "288or320", TS_NO_GROUP}};
static const int ROWS[] = {1, 8, 16, 32, 64, MOST_ROWS};

typedef struct series {
    ts_suite *suite;
    int ranks;
    ts_matrix *gate_up, *down;
    ts_view in, inner, out;
    ts_routing routings[MOST_CALLS]; /* of the case in hand */
} series;

/* Rank 0's slice of an expert. Where slices differ, the wider ones go round the ranks, as in common/decoder/mlp.c. */
static int width_of(const series *self, int expert) {
    return ts_shard(WHOLE_WIDTH, TS_INT4_GROUP, expert % self->ranks, self->ranks).count;
}

static ts_matrix *random_stack(const series *self, ts_matrix_shape shape) {
    int wider_slices = WHOLE_WIDTH / TS_INT4_GROUP % self->ranks;
    shape.count = EXPERTS;
    shape.format = (ts_weight_format)TS_MATRIX_FORMAT(TS_INT4, TS_BF16);
    shape.activations = TS_BF16;
    shape.narrow.period = wider_slices > 0 ? self->ranks : 0;
    shape.narrow.full = wider_slices;
    ts_matrix *matrix = ts_matrix_create(self->suite->arena, &shape);
    ts_random_matrix(self->suite->device, matrix, ts_planted_deviation(shape.inputs), shape.gated);
    return matrix;
}

static ts_status prepare(series *self) {
    int wide = width_of(self, 0);
    int narrow = width_of(self, self->ranks - 1);
    self->gate_up = random_stack(self, (ts_matrix_shape){.outputs = wide,
                                                         .inputs = TS_KIMI_HIDDEN,
                                                         .gated = true,
                                                         .narrow = {.outputs = narrow, .inputs = TS_KIMI_HIDDEN}});
    self->down = random_stack(self, (ts_matrix_shape){.outputs = TS_KIMI_HIDDEN,
                                                      .inputs = wide,
                                                      .narrow = {.outputs = TS_KIMI_HIDDEN, .inputs = narrow}});
    self->in = ts_suite_random_view(self->suite, MOST_ROWS, TS_KIMI_HIDDEN, 1);
    self->inner = ts_arena_view(self->suite->arena, TS_BF16, MOST_ROWS * TOP_K, wide);
    self->out = ts_arena_view(self->suite->arena, TS_BF16, MOST_ROWS * TOP_K, TS_KIMI_HIDDEN);
    return ts_device_sync(self->suite->device);
}

static double weights_of(const series *self, int expert) {
    return 3.0 * width_of(self, expert) * TS_KIMI_HIDDEN;
}

/* Random routings overlap, so it takes about twice as many to cover the bytes that are rotated over. */
static int calls_for(const series *self, int rows) {
    double touched = EXPERTS * (1 - pow(1 - (double)TOP_K / EXPERTS, rows));
    ts_score expected = {.bytes = ts_weight_bytes(touched * weights_of(self, 0), 4)};
    return ts_min(MOST_CALLS, ts_suite_calls(self->suite, 2 * ts_suite_copies(self->suite, expected.bytes), &expected));
}

/* Gives the experts of all the routings, one after another, on the host. */
static ts_status route(series *self, int rows, int calls, const int32_t **out) {
    ts_suite *suite = self->suite;
    size_t picks = (size_t)rows * TOP_K;
    size_t plan_bytes = ts_round_up((int)ts_routing_plan_bytes(rows, EXPERTS, TOP_K), PLAN_ALIGNMENT);
    ts_view logits = ts_arena_view(suite->arena, TS_F32, (size_t)calls * rows, EXPERTS);
    const float *bias = ts_arena_alloc(suite->arena, EXPERTS * sizeof *bias);
    int32_t *experts = ts_arena_alloc(suite->arena, calls * picks * sizeof *experts);
    float *weights = ts_arena_alloc(suite->arena, calls * picks * sizeof *weights);
    char *plans = ts_arena_alloc(suite->arena, calls * plan_bytes);
    ts_random_fill(suite->device, logits, (size_t)calls * rows, EXPERTS, 0, 1, rows);
    TS_TRY(ts_device_sync(suite->device));
    for (int call = 0; call < calls; call++) {
        self->routings[call] = (ts_routing){rows,
                                            EXPERTS,
                                            TOP_K,
                                            experts + call * picks,
                                            weights + call * picks,
                                            (int32_t *)(plans + call * plan_bytes)};
        ts_op_route(suite->device, &(ts_route_params){.routing = self->routings[call],
                                                      .logits = ts_view_from_row(logits, (size_t)call * rows).data,
                                                      .bias = bias,
                                                      .groups = 1,
                                                      .kept_groups = 1,
                                                      .scale = 1});
    }
    *out = ts_suite_fetch(suite, experts, calls * picks * sizeof *experts);
    TS_TRY(ts_device_sync(suite->device));
    for (size_t pick = 0; pick < calls * picks; pick++) {
        if ((*out)[pick] < 0 || (*out)[pick] >= EXPERTS) {
            return TS_FAIL(TS_INTERNAL, "the router chose expert %d of %d", (*out)[pick], EXPERTS);
        }
    }
    return TS_OK;
}

/* The mean over the calls. */
static ts_score work_of(const series *self, const int32_t *experts, int rows, int calls) {
    ts_score score = {0};
    for (int call = 0; call < calls; call++) {
        bool touched[EXPERTS] = {0};
        for (int pick = 0; pick < rows * TOP_K; pick++) {
            int expert = *experts++;
            score.bytes += touched[expert] ? 0 : ts_weight_bytes(weights_of(self, expert), 4) / calls;
            score.operations += 2 * weights_of(self, expert) / calls;
            touched[expert] = true;
        }
    }
    return score;
}

static void call_experts(void *context, int index) {
    const series *self = context;
    ts_op_expert_matmul(self->suite->device, &(ts_expert_matmul_params){self->inner, self->in, self->gate_up,
                                                                        self->routings[index], .in_by_pick = false});
    ts_op_expert_matmul(self->suite->device, &(ts_expert_matmul_params){self->out, self->inner, self->down,
                                                                        self->routings[index], .in_by_pick = true});
}

static ts_planted planted_for(const series *self, int expert, bool down) {
    int width = width_of(self, expert);
    return down ? (ts_planted){TS_KIMI_HIDDEN, width, .bits = 4, .seed = EXPERTS + expert}
                : (ts_planted){width, TS_KIMI_HIDDEN, .gated = true, .bits = 4, .seed = expert};
}

/* Call 0's routing and results, on the host. */
typedef struct results {
    int picks;
    const int32_t *experts;
    const uint16_t *in, *inner, *out;
} results;

/* Over every pick of the expert. The down product is checked on the inputs that it had. */
static double expert_error(const series *self, const results *got, int expert) {
    ts_product_row inward[MOST_ROWS];
    ts_product_row outward[MOST_ROWS];
    int count = 0;
    for (size_t pick = 0; pick < (size_t)got->picks && count < MOST_ROWS; pick++) {
        if (got->experts[pick] == expert) {
            const uint16_t *inner = got->inner + pick * self->inner.stride;
            inward[count] = (ts_product_row){got->in + pick / TOP_K * TS_KIMI_HIDDEN, inner};
            outward[count++] = (ts_product_row){inner, got->out + pick * TS_KIMI_HIDDEN};
        }
    }
    ts_planted gate_up = planted_for(self, expert, false);
    ts_planted down = planted_for(self, expert, true);
    return ts_worse_error(ts_planted_error(&gate_up, inward, count), ts_planted_error(&down, outward, count));
}

static ts_status check(series *self, const int32_t *experts, int rows, double *error) {
    ts_suite *suite = self->suite;
    results got = {.picks = rows * TOP_K, .experts = experts};
    int checked[CHECKED_EXPERTS];
    for (int i = 0; i < CHECKED_EXPERTS; i++) {
        checked[i] = experts[ts_sampled(i, CHECKED_EXPERTS, got.picks, 0)];
        ts_planted gate_up = planted_for(self, checked[i], false);
        ts_planted down = planted_for(self, checked[i], true);
        ts_plant_in_matrix(suite->device, self->gate_up, checked[i], &gate_up);
        ts_plant_in_matrix(suite->device, self->down, checked[i], &down);
    }
    size_t inner_bytes = sizeof *got.inner * got.picks * self->inner.stride;
    size_t out_bytes = sizeof *got.out * got.picks * TS_KIMI_HIDDEN;
    ts_suite_poison(suite, self->inner.data, inner_bytes);
    ts_suite_poison(suite, self->out.data, out_bytes);
    call_experts(self, 0);
    got.in = ts_suite_fetch(suite, self->in.data, sizeof *got.in * rows * TS_KIMI_HIDDEN);
    got.inner = ts_suite_fetch(suite, self->inner.data, inner_bytes);
    got.out = ts_suite_fetch(suite, self->out.data, out_bytes);
    TS_TRY(ts_device_sync(suite->device));
    *error = ts_unwritten_error(got.out, out_bytes / sizeof *got.out);
    for (int i = 0; i < CHECKED_EXPERTS; i++) {
        *error = ts_worse_error(*error, expert_error(self, &got, checked[i]));
    }
    return TS_OK;
}

static ts_status run_series(ts_suite *suite, int share) {
    series self = {.suite = suite, .ranks = SHARES[share].ranks};
    for (int i = 0; i < TS_COUNT_OF(ROWS); i++) {
        if (!ts_suite_begin(suite, "moe/width%s/rows%d", SHARES[share].width, ROWS[i])) {
            continue;
        }
        if (self.gate_up == NULL) {
            TS_TRY(prepare(&self));
        }
        ts_trial trial = {.call = call_experts, .context = &self, .calls = calls_for(&self, ROWS[i])};
        const int32_t *experts;
        TS_TRY(route(&self, ROWS[i], trial.calls, &experts));
        TS_TRY(check(&self, experts, ROWS[i], &trial.error));
        trial.score = work_of(&self, experts, ROWS[i], trial.calls);
        trial.score.group = SHARES[share].group;
        TS_TRY(ts_suite_finish(suite, &trial));
    }
    return TS_OK;
}

void ts_expert_cases(ts_suite *suite) {
    for (int share = 0; share < TS_COUNT_OF(SHARES); share++) {
        ts_suite_end_series(suite, run_series(suite, share));
    }
}
