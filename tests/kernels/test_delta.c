/* Gated DeltaNet against double precision, and against itself: a token's bits must not depend on how it arrives. */
#include "kernels/delta.h"
#include "tests/support/batches.h"
#include "tests/support/values.h"

#include <math.h>
#include <string.h>

enum {
    STATES = 3
};

static const float EPSILON = 1e-6F;

/* One layer, and a text's inputs to it. */
typedef struct layer {
    ts_dtype dtype;
    ts_delta_shape shape;
    int channels, outputs, length;
    const float *kernels, *log_rate, *rate_bias, *norm;
    const float *heads, *rates; /* [length, channels + outputs] and [length, 2 * value_heads] */
    ts_delta_step step;
} layer;

static layer random_layer(ts_dtype dtype, ts_delta_shape shape, int length) {
    layer out = {dtype, shape, ts_delta_channels(shape), shape.value_heads * shape.value_width, length};
    out.kernels = random_floats((size_t)out.channels * TS_DELTA_TAPS, 0.5F);
    float *log_rate = random_floats(shape.value_heads, 1);
    for (int head = 0; head < shape.value_heads; head++) {
        log_rate[head] -= 3; /* so that a head remembers many tokens */
    }
    out.log_rate = log_rate;
    out.rate_bias = random_floats(shape.value_heads, 1);
    out.norm = random_floats(shape.value_width, 1);
    out.heads = random_table(dtype, length, out.channels + out.outputs).values;
    out.rates = random_floats((size_t)length * 2 * shape.value_heads, 1);

    const float *kernels = upload(out.kernels, sizeof(float) * out.channels * TS_DELTA_TAPS);
    int part = shape.key_heads * shape.key_width * TS_DELTA_TAPS;
    ts_delta_weights weights = {{kernels, kernels + part, kernels + 2 * part},
                                upload(out.log_rate, sizeof(float) * shape.value_heads),
                                upload(out.rate_bias, sizeof(float) * shape.value_heads),
                                upload(out.norm, sizeof(float) * shape.value_width)};
    out.step = (ts_delta_step){.shape = shape,
                               .layers = 1,
                               .weights = upload(&weights, sizeof weights),
                               .states = device_poisoned(sizeof(float) * STATES * ts_delta_state_floats(shape))};
    return out;
}

/* ---- The reference ---- */

static double silu(double x) {
    return x / (1 + exp(-x));
}

/* Returns the sum of their squares. */
static double convolve(const layer *self, int token, int first, int count, double *out) {
    double squares = 0;
    for (int i = 0; i < count; i++) {
        double sum = 0;
        for (int back = 0; back < TS_DELTA_TAPS && back <= token; back++) {
            sum += (double)self->kernels[(first + i + 1) * TS_DELTA_TAPS - 1 - back] *
                   self->heads[(token - back) * (self->channels + self->outputs) + first + i];
        }
        out[i] = silu(sum);
        squares += out[i] * out[i];
    }
    return squares;
}

/* `matrix` is the head's, [value, key]. */
static void reference_token(const layer *self, int token, int head, double *matrix, float *out) {
    ts_delta_shape shape = self->shape;
    int keys = shape.key_width;
    int key_head = head / (shape.value_heads / shape.key_heads);
    double query[TS_MAX_DELTA_WIDTH];
    double key[TS_MAX_DELTA_WIDTH];
    double value[TS_MAX_DELTA_WIDTH];
    double query_length = sqrt((convolve(self, token, key_head * keys, keys, query) + 1e-6) * keys);
    double key_length = sqrt(convolve(self, token, (shape.key_heads + key_head) * keys, keys, key) + 1e-6);
    convolve(self, token, 2 * shape.key_heads * keys + head * shape.value_width, shape.value_width, value);
    const float *rates = self->rates + token * 2 * shape.value_heads + head;
    double decay = exp(-exp((double)self->log_rate[head]) * log1p(exp((double)rates[0] + self->rate_bias[head])));
    double strength = 1 / (1 + exp(-(double)rates[shape.value_heads]));
    double squares = 0;
    for (int column = 0; column < shape.value_width; column++, matrix += keys) {
        double error = value[column];
        for (int i = 0; i < keys; i++) {
            matrix[i] *= decay;
            error -= matrix[i] * key[i] / key_length;
        }
        value[column] = 0;
        for (int i = 0; i < keys; i++) {
            matrix[i] += strength * error * key[i] / key_length;
            value[column] += matrix[i] * query[i] / query_length;
        }
        squares += value[column] * value[column];
    }
    const float *gates = self->heads + token * (self->channels + self->outputs) + self->channels;
    for (int column = 0; column < shape.value_width; column++) {
        out[column] = (float)(value[column] / sqrt(squares / shape.value_width + EPSILON) * self->norm[column] *
                              silu(gates[head * shape.value_width + column]));
    }
}

static const float *reference(const layer *self) {
    float *out = HOST_ARRAY(float, (size_t)self->length * self->outputs);
    for (int head = 0; head < self->shape.value_heads; head++) {
        double *matrix = HOST_ARRAY(double, (size_t)self->shape.key_width * self->shape.value_width);
        for (int token = 0; token < self->length; token++) {
            reference_token(self, token, head, matrix, out + token * self->outputs + head * self->shape.value_width);
        }
    }
    return out;
}

/* ---- On the device ---- */

/* One span, among padding. Row i is token `tokens[i]` of the text, or all NaN where that is -1. Gives its outputs. */
static const float *run_span(layer *self, span_plan plan, const int *tokens, ts_span_states states) {
    test_batch laid_out = make_batch(&plan, 1, true);
    int rows = laid_out.batch.row_count;
    int first = laid_out.spans[0].first_row;
    size_t width = self->channels + self->outputs;
    size_t rate_width = (size_t)2 * self->shape.value_heads;
    float *heads = host_poisoned(sizeof(float) * rows * width);
    float *rates = host_poisoned(sizeof(float) * rows * rate_width);
    for (int i = 0; i < plan.rows; i++) {
        if (tokens[i] >= 0) {
            memcpy(heads + (first + i) * width, self->heads + tokens[i] * width, sizeof(float) * width);
            memcpy(rates + (first + i) * rate_width, self->rates + tokens[i] * rate_width, sizeof(float) * rate_width);
        }
    }
    ts_span_states *span_states = HOST_ARRAY(ts_span_states, laid_out.batch.span_count);
    span_states[0] = states;
    self->step.batch = laid_out.batch;
    self->step.span_states = upload(span_states, sizeof states * laid_out.batch.span_count);
    self->step.kept_rows = rows;
    self->step.kept_heads = blank_table(self->dtype, rows, self->channels).view;
    self->step.kept_rates = blank_table(TS_F32, rows, (int)rate_width).view;
    table out = blank_table(self->dtype, rows, self->outputs);
    ts_delta_params params = {.step = self->step,
                              .out = out.view,
                              .heads = table_of(self->dtype, rows, (int)width, heads).view,
                              .rates = table_of(TS_F32, rows, (int)rate_width, rates).view,
                              .epsilon = EPSILON};
    ts_op_layout(test_device(), &laid_out.batch);
    ts_op_delta(test_device(), &params);
    const float *values = read_table(&out);
    size_t end = (size_t)(first + plan.rows) * self->outputs;
    expect_untouched("padding rows", values + end, (size_t)rows * self->outputs - end);
    return values + first * self->outputs;
}

static const float *run_chain(layer *self, int first, int rows, ts_span_states states) {
    int *tokens = HOST_ARRAY(int, rows);
    for (int i = 0; i < rows; i++) {
        tokens[i] = first + i;
    }
    return run_span(self, (span_plan){first, rows}, tokens, states);
}

/* The text goes on from token `first` along one path of a tree whose other nodes are NaN, and that path is accepted.
 * Returns its length. */
static int expect_same_in_tree(layer *self, int first, int nodes, const float *whole, int state) {
    const int32_t *parents = random_parents(nodes);
    int *tokens = memset(HOST_ARRAY(int, nodes), -1, sizeof(int) * nodes);
    int32_t length = depth_of(parents, nodes - 1) + 1;
    int *path = HOST_ARRAY(int, length);
    for (int node = nodes - 1, depth = length - 1; node >= 0; node = parents[node], depth--) {
        path[depth] = node;
        tokens[node] = first + depth;
    }
    const float *out = run_span(self, (span_plan){first, nodes, parents}, tokens, (ts_span_states){state, state});
    const ts_span *span = download(self->step.batch.spans, sizeof *span);
    ts_accepted *steps = HOST_ARRAY(ts_accepted, self->step.batch.row_count);
    for (int depth = 0; depth < length; depth++) {
        expect_same_bits(format_text("depth %d of %d nodes", depth, nodes), out + path[depth] * self->outputs,
                         whole + (first + depth) * self->outputs, self->outputs);
        steps[span->first_row + depth].node = path[depth];
    }
    int32_t *lengths = HOST_ARRAY(int32_t, self->step.batch.span_count);
    lengths[0] = length;
    ts_paths paths = {upload(lengths, sizeof length * self->step.batch.span_count),
                      upload(steps, sizeof *steps * self->step.batch.row_count)};
    ts_op_replay_paths(test_device(), &(ts_replay_paths_params){self->step, paths});
    return length;
}

/* Every node of a tree is the text's token for its depth, and so must give that token's bits by whichever way it is
 * reached. The root becomes part of the state. */
static void expect_same_at_every_node(layer *self, int first, int nodes, const float *whole, int state) {
    const int32_t *parents = random_parents(nodes);
    int *tokens = HOST_ARRAY(int, nodes);
    for (int node = 0; node < nodes; node++) {
        tokens[node] = first + depth_of(parents, node);
    }
    const float *out = run_span(self, (span_plan){first, nodes, parents}, tokens, (ts_span_states){state, state});
    for (int node = 0; node < nodes; node++) {
        expect_same_bits(format_text("node %d of %d", node, nodes), out + node * self->outputs,
                         whole + tokens[node] * self->outputs, self->outputs);
    }
}

static void check_layer(ts_dtype dtype, ts_delta_shape shape) {
    static const int pieces[] = {1, 1, 2, 33, 32};
    static const int trees[] = {1, 2, 9, 70, 300};
    enum {
        LENGTH = 200,
        SAVED = 69 /* the pieces' sum */
    };
    name_case("%s, heads of %d by %d", ts_dtype_name(dtype), shape.key_width, shape.value_width);
    layer self = random_layer(dtype, shape, LENGTH);
    const float *whole = run_chain(&self, 0, LENGTH, (ts_span_states){0, 1, 2, SAVED});
    tolerance allowed = dtype == TS_F32 ? (tolerance){1e-4F, 1e-4F} : (tolerance){1e-4F, 0x3p-8F};
    expect_close("one chain", whole, reference(&self), (size_t)LENGTH * self.outputs, allowed);

    int done = 0;
    for (int i = 0; i < COUNT_OF(pieces); done += pieces[i++]) {
        expect_same_bits(format_text("from token %d", done),
                         run_chain(&self, done, pieces[i], (ts_span_states){done > 0 ? 3 : 0, 3}),
                         whole + done * self.outputs, (size_t)pieces[i] * self.outputs);
    }
    expect_same_bits("from a saved state", run_chain(&self, SAVED, 5, (ts_span_states){2, 1}),
                     whole + SAVED * self.outputs, (size_t)5 * self.outputs);
    for (int i = 0; i < COUNT_OF(trees); i++) {
        done += expect_same_in_tree(&self, done, trees[i], whole, 3);
        expect_same_at_every_node(&self, done++, trees[i], whole, 3);
    }
    expect_same_bits("after the trees", run_chain(&self, done, 5, (ts_span_states){3, 3}), whole + done * self.outputs,
                     (size_t)5 * self.outputs);
    end_case();
}

static void a_token_is_right_and_the_same_in_a_chain_a_tree_or_alone(void **state) {
    (void)state;
    for (ts_dtype dtype = TS_F32; dtype <= TS_BF16; dtype++) {
        check_layer(dtype, (ts_delta_shape){3, 9, 128, 128});
        check_layer(dtype, (ts_delta_shape){2, 2, 24, 72});
        check_layer(dtype, (ts_delta_shape){1, 3, 13, 7});
    }
    check_layer(TS_BF16, (ts_delta_shape){1, 200, 8, 4}); /* more heads than a GPU has multiprocessors */
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(a_token_is_right_and_the_same_in_a_chain_a_tree_or_alone),
    };
    return run_on_device(argc, argv, ONE_RUN, tests, COUNT_OF(tests));
}
