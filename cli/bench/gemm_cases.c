/* Dense GEMMs: the target's in BF16 beside cuBLAS's, and the drafter's quantised ones. */
#include "cli/bench/cases.h"
#include "cli/bench/errors.h"
#include "cli/bench/planted.h"
#include "kernels/base/arithmetic.h"
#include "kernels/ops.h"
#include "kernels/profile/random.h"

enum {
    DRAFTER_INNER = 18432,
    MOST_DECODING_ROWS = 64,
    PREFILL_ROWS = 1024,
    CHECKED_ROWS = 64,
    MOST_COPIES = 256,
};

typedef struct product_shape {
    int outputs, inputs;
    ts_score_group group;
    bool gated;
} product_shape;

static const product_shape TARGET_SHAPES[] = {
    {2112, TS_KIMI_HIDDEN, .group = TS_GROUP_DENSE_WHOLE},
    {12288, 1536, .group = TS_GROUP_DENSE_WHOLE},
    {TS_KIMI_HIDDEN, 8192, .group = TS_GROUP_DENSE_WHOLE},
    {TS_KIMI_VOCABULARY, TS_KIMI_HIDDEN, .group = TS_GROUP_DENSE_WHOLE},
    /* As one rank of eight has them. */
    {1536, 1536, .group = TS_GROUP_DENSE_SHARE},
    {TS_KIMI_HIDDEN, 1024, .group = TS_GROUP_DENSE_SHARE},
    {384, TS_KIMI_HIDDEN, .group = TS_GROUP_DENSE_SHARE},
    {512, TS_KIMI_HIDDEN, .group = TS_GROUP_DENSE_SHARE},
    {TS_KIMI_HIDDEN, 256, .group = TS_GROUP_DENSE_SHARE},
    {TS_KIMI_VOCABULARY / 8, TS_KIMI_HIDDEN, .group = TS_GROUP_DENSE_SHARE},
};
static const int TARGET_ROWS[] = {1, 8, 16, 32, MOST_DECODING_ROWS, PREFILL_ROWS};

static const product_shape DRAFTER_SHAPES[] = {
    {DRAFTER_INNER, TS_KIMI_HIDDEN, .gated = true},
    {TS_KIMI_HIDDEN, DRAFTER_INNER, .gated = false},
    {TS_KIMI_VOCABULARY, TS_KIMI_HIDDEN, .gated = false},
};
static const int DRAFTER_ROWS = 8;

/* Each side's weights are made when its first case needs them. */
typedef struct series {
    ts_suite *suite;
    product_shape shape;
    int bits, most_rows;
    int copies;
    ts_view in, out;
    ts_matrix *matrices[MOST_COPIES];
    ts_view cublas_weights; /* [copies * outputs, inputs] */
    int rows;               /* of the case in hand */
} series;

static int weight_rows(const product_shape *shape) {
    return shape->gated ? 2 * shape->outputs : shape->outputs;
}

static double weight_count(const product_shape *shape) {
    return (double)weight_rows(shape) * shape->inputs;
}

static void make_rows(series *self) {
    if (self->copies == 0) {
        double bytes = ts_weight_bytes(weight_count(&self->shape), self->bits);
        self->copies = ts_min(MOST_COPIES, ts_suite_copies(self->suite, bytes));
        self->in = ts_suite_random_view(self->suite, self->most_rows, self->shape.inputs, 1);
        self->out = ts_arena_view(self->suite->arena, TS_BF16, self->most_rows, self->shape.outputs);
    }
}

static ts_planted planted_for(const series *self) {
    return (ts_planted){self->shape.outputs, self->shape.inputs, self->shape.gated, self->bits, .seed = self->rows};
}

/* Runs call 0, whose weights have been planted, and then times them all. */
static ts_status check_and_time(series *self, void (*call)(void *, int), ts_score score) {
    ts_suite *suite = self->suite;
    size_t results = (size_t)self->rows * self->shape.outputs;
    TS_TRY(ts_device_sync(suite->device));
    ts_suite_poison(suite, self->out.data, results * sizeof(uint16_t));
    call(self, 0);
    const uint16_t *in = ts_suite_fetch(suite, self->in.data, sizeof *in * self->rows * self->shape.inputs);
    const uint16_t *out = ts_suite_fetch(suite, self->out.data, sizeof *out * results);
    TS_TRY(ts_device_sync(suite->device));

    ts_product_row checked[CHECKED_ROWS];
    int count = ts_min(CHECKED_ROWS, self->rows);
    for (int i = 0; i < count; i++) {
        size_t row = ts_sampled(i, count, self->rows, 0);
        checked[i] = (ts_product_row){in + row * self->shape.inputs, out + row * self->shape.outputs};
    }
    ts_planted planted = planted_for(self);
    double error = ts_worse_error(ts_unwritten_error(out, results), ts_planted_error(&planted, checked, count));
    score.bytes = ts_weight_bytes(weight_count(&self->shape), self->bits);
    score.operations = 2 * weight_count(&self->shape) * self->rows;
    return ts_suite_finish(suite, &(ts_trial){error, call, self, ts_suite_calls(suite, self->copies, &score), score});
}

static void call_ours(void *context, int index) {
    const series *self = context;
    ts_op_matmul(self->suite->device,
                 &(ts_matmul_params){self->out, self->in, self->matrices[index % self->copies], .rows = self->rows});
}

static ts_status run_ours(series *self, ts_score score) {
    make_rows(self);
    ts_matrix_shape shape = {.count = 1,
                             .outputs = self->shape.outputs,
                             .inputs = self->shape.inputs,
                             .gated = self->shape.gated,
                             .format = TS_MATRIX_FORMAT(ts_integer_encoding(self->bits), TS_BF16),
                             .activations = TS_BF16};
    for (int copy = 0; copy < self->copies && self->matrices[copy] == NULL; copy++) {
        self->matrices[copy] = ts_matrix_create(self->suite->arena, &shape);
        ts_random_matrix(self->suite->device, self->matrices[copy], ts_planted_deviation(shape.inputs), copy);
    }
    ts_planted planted = planted_for(self);
    ts_plant_in_matrix(self->suite->device, self->matrices[0], 0, &planted);
    return check_and_time(self, call_ours, score);
}

static void call_cublas(void *context, int index) {
    const series *self = context;
    ts_view weights = ts_view_from_row(self->cublas_weights, (size_t)(index % self->copies) * self->shape.outputs);
    ts_cublas_matmul(self->suite->cublas, &(ts_cublas_params){self->out, self->in, weights, self->rows,
                                                              self->shape.outputs, self->shape.inputs});
}

static ts_status run_cublas(series *self) {
    make_rows(self);
    if (self->cublas_weights.data == NULL) {
        self->cublas_weights = ts_suite_random_view(self->suite, (size_t)self->copies * self->shape.outputs,
                                                    self->shape.inputs, ts_planted_deviation(self->shape.inputs));
    }
    ts_planted planted = planted_for(self);
    ts_plant_in_view(self->suite->device, self->cublas_weights, &planted);
    return check_and_time(self, call_cublas, (ts_score){0});
}

static ts_status run_target_series(ts_suite *suite, product_shape shape) {
    series self = {suite, shape, .bits = 16,
                   .most_rows = shape.group == TS_GROUP_DENSE_SHARE ? PREFILL_ROWS : MOST_DECODING_ROWS};
    for (int i = 0; i < TS_COUNT_OF(TARGET_ROWS) && TARGET_ROWS[i] <= self.most_rows; i++) {
        self.rows = TARGET_ROWS[i];
        char cublas_case[TS_CASE_NAME_BYTES];
        snprintf(cublas_case, sizeof cublas_case, "cublas/%dx%d/rows%d", shape.outputs, shape.inputs, self.rows);
        if (ts_suite_begin(suite, "%s", cublas_case) && ts_suite_cublas(suite) != NULL) {
            TS_TRY(run_cublas(&self));
        }
        if (ts_suite_begin(suite, "dense/%dx%d/rows%d", shape.outputs, shape.inputs, self.rows)) {
            ts_score_group group = self.rows <= MOST_DECODING_ROWS ? shape.group : TS_NO_GROUP;
            TS_TRY(run_ours(&self, (ts_score){.group = group, .cublas_case = cublas_case}));
        }
    }
    return TS_OK;
}

void ts_gemm_cases(ts_suite *suite) {
    for (int i = 0; i < TS_COUNT_OF(TARGET_SHAPES); i++) {
        ts_suite_end_series(suite, run_target_series(suite, TARGET_SHAPES[i]));
    }
    for (int bits = 8; bits >= 4; bits /= 2) {
        for (int i = 0; i < TS_COUNT_OF(DRAFTER_SHAPES); i++) {
            series self = {suite, DRAFTER_SHAPES[i], bits, DRAFTER_ROWS, .rows = DRAFTER_ROWS};
            if (ts_suite_begin(suite, "drafter/int%d/%dx%d/rows%d", bits, weight_rows(&self.shape), self.shape.inputs,
                               self.rows)) {
                ts_suite_end_series(suite, run_ours(&self, (ts_score){0}));
            }
        }
    }
}
