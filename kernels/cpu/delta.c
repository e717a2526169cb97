/* Gated DeltaNet. A task takes one value head of one sequence through all of its tokens. Its matrix is [key, value]. */
#include "kernels/cpu/cpu.h"
#include "kernels/math/recurrence.h"

/* One of the two sets of parameters is NULL. */
typedef struct delta_job {
    const ts_delta_step *step;
    const ts_cpu_loops *loops;
    const ts_delta_params *forward;
    const ts_replay_paths_params *replay;
} delta_job;

typedef struct head_task {
    const delta_job *job;
    ts_delta_run run;
    int head;
} head_task;

/* Runs are numbered by span, and in a replay by layer first. */
static ts_delta_run run_at(const delta_job *job, int index) {
    int spans = job->step->batch.span_count;
    return job->forward != NULL ? ts_forward_run(job->forward, index)
                                : ts_replay_run(job->replay, index % spans, index / spans);
}

/* The rows that a token's convolution reads, oldest first. */
typedef struct window {
    ts_view taps[TS_DELTA_TAPS];
} window;

static window window_at(const ts_delta_run *run, int place) {
    window out;
    for (int tap = TS_DELTA_TAPS - 1; tap >= 0; tap--, place = ts_place_before(run, place)) {
        out.taps[tap] = ts_inputs_at(run, place);
    }
    return out;
}

static float tap_input(const window *inputs, int tap, int channel) {
    return inputs->taps[tap].data != NULL ? ts_view_value(inputs->taps[tap], 0, channel) : 0.0F;
}

static void read_part(const head_task *task, const window *inputs, int which, float *out) {
    ts_head_part part = ts_part_of_head(task->run.shape, task->run.weights, task->head, which);
    float squares = 0.0F;
    for (int i = 0; i < part.width; i++) {
        float sum = 0.0F;
        for (int tap = 0; tap < TS_DELTA_TAPS; tap++) {
            sum += part.kernels[i * TS_DELTA_TAPS + tap] * tap_input(inputs, tap, part.channel + i);
        }
        out[i] = sum * ts_sigmoid(sum);
        squares += out[i] * out[i];
    }
    float scale = which < 2 ? 1.0F / sqrtf(squares + TS_DELTA_EPSILON) : 1.0F;
    scale = which == 0 ? scale / sqrtf((float)part.width) : scale;
    for (int i = 0; i < part.width; i++) {
        out[i] *= scale;
    }
}

/* out = matrix^T by. */
static void recall(const head_task *task, const float *matrix, const float *by, float *out) {
    ts_delta_shape shape = task->run.shape;
    const void *rows[TS_MAX_DELTA_WIDTH];
    for (int key = 0; key < shape.key_width; key++) {
        rows[key] = matrix + (size_t)key * shape.value_width;
    }
    memset(out, 0, shape.value_width * sizeof *out);
    task->job->loops->add_weighted(out, shape.value_width, rows, TS_F32, by, shape.key_width);
}

static void take_token(const head_task *task, int place, float *matrix, bool has_output) {
    ts_delta_shape shape = task->run.shape;
    const ts_delta_weights *weights = task->run.weights;
    window inputs = window_at(&task->run, place);
    ts_delta_rates rates =
        ts_rates_at(&task->run, place, task->head, weights->log_rate[task->head], weights->rate_bias[task->head]);
    float key[TS_MAX_DELTA_WIDTH] = {0};
    float value[TS_MAX_DELTA_WIDTH] = {0};
    float recalled[TS_MAX_DELTA_WIDTH];
    read_part(task, &inputs, 1, key);
    read_part(task, &inputs, 2, value);
    recall(task, matrix, key, recalled);
    for (int column = 0; column < shape.value_width; column++) {
        value[column] = ts_correction(rates, value[column], recalled[column]);
    }
    for (int i = 0; i < shape.key_width; i++) {
        float *row = matrix + (size_t)i * shape.value_width;
        for (int column = 0; column < shape.value_width; column++) {
            row[column] = rates.decay * row[column] + key[i] * value[column];
        }
    }
    if (!has_output) {
        return;
    }
    const ts_delta_params *params = task->job->forward;
    int row = (int)ts_row_of_place(&task->run, place);
    void *out = ts_element(params->out, row, (size_t)task->head * shape.value_width);
    read_part(task, &inputs, 0, key);
    recall(task, matrix, key, recalled);
    ts_convert(out, params->out.dtype, recalled, TS_F32, shape.value_width);
    float scale = ts_cpu_inverse_rms(out, params->out.dtype, shape.value_width, params->epsilon);
    int gates = ts_delta_channels(shape) + task->head * shape.value_width;
    for (int column = 0; column < shape.value_width; column++) {
        float normed = ts_load(out, params->out.dtype, column) * scale * weights->norm[column];
        ts_store(out, params->out.dtype, column, ts_swiglu(ts_view_value(params->heads, row, gates + column), normed));
    }
}

/* Each path from the root to a leaf starts from the root's matrix. The first to reach a node writes its output. */
static void take_branches(const head_task *task, const float *root, size_t bytes) {
    const ts_delta_run *run = &task->run;
    float matrix[TS_MAX_DELTA_WIDTH * TS_MAX_DELTA_WIDTH];
    bool is_done[TS_MAX_TREE_NODES] = {false};
    for (int leaf = run->nodes - 1; leaf > 0; leaf--) {
        if (is_done[leaf]) {
            continue;
        }
        int path[TS_MAX_TREE_NODES];
        int depth = 0;
        for (int node = leaf; node > 0; node = run->parents[node]) {
            path[depth++] = node;
        }
        memcpy(matrix, root, bytes);
        while (depth-- > 0) {
            take_token(task, path[depth], matrix, !is_done[path[depth]]);
            is_done[path[depth]] = true;
        }
    }
}

/* A padding span has no state, and a path of the root alone has nothing to replay. */
static bool has_work(const ts_delta_run *run) {
    return run->own != NULL && run->steps > 0;
}

static void run_head(const void *context, int index) {
    const delta_job *job = context;
    ts_delta_shape shape = job->step->shape;
    head_task task = {job, run_at(job, index / shape.value_heads), index % shape.value_heads};
    const ts_delta_run *run = &task.run;
    if (!has_work(run)) {
        return;
    }
    size_t offset = (size_t)task.head * ts_delta_matrix_floats(shape);
    size_t bytes = ts_delta_matrix_floats(shape) * sizeof(float);
    float *matrix = run->own + offset;
    if (run->start == NULL) {
        memset(matrix, 0, bytes);
    } else if (run->start != run->own) {
        memcpy(matrix, run->start + offset, bytes);
    }
    for (int step = 0; step < run->steps; step++) {
        take_token(&task, step, matrix, job->forward != NULL);
        if (run->saved != NULL && step + 1 == run->saved_steps) {
            memcpy(run->saved + offset, matrix, bytes);
        }
    }
    if (run->nodes > 1) {
        take_branches(&task, matrix, bytes);
    }
}

/* Writes the convolution's last inputs, as they are after `steps`, into a state. That may be the one it starts from, in
 * which they move only towards the front. */
static void write_window(const ts_delta_run *run, int steps, float *state) {
    ts_view out = ts_window_of(run, state);
    size_t bytes = out.stride * ts_dtype_size(out.dtype);
    for (int i = 0; i < TS_DELTA_TAPS - 1; i++) {
        const void *inputs = ts_inputs_at(run, steps - (TS_DELTA_TAPS - 1) + i).data;
        if (inputs != NULL) {
            memmove(ts_element(out, i, 0), inputs, bytes);
        } else {
            memset(ts_element(out, i, 0), 0, bytes);
        }
    }
}

static void finish_run(const void *context, int index) {
    const delta_job *job = context;
    const ts_delta_step *step = job->step;
    ts_delta_run run = run_at(job, index);
    int channels = ts_delta_channels(step->shape);
    if (has_work(&run) && run.saved != NULL) {
        write_window(&run, run.saved_steps, run.saved);
    }
    if (has_work(&run)) {
        write_window(&run, run.steps, run.own);
    }
    for (int node = 1; node < run.nodes; node++) {
        size_t row = ts_row_of_place(&run, node);
        size_t kept = ts_kept_row(step, &step->batch.spans[index], job->forward->layer, node);
        ts_convert(ts_element(step->kept_heads, kept, 0), step->kept_heads.dtype, ts_element(run.heads, row, 0),
                   run.heads.dtype, channels);
        memcpy(ts_element(step->kept_rates, kept, 0), ts_element(run.rates, row, 0),
               2 * sizeof(float) * step->shape.value_heads);
    }
}

static void run_job(ts_device *device, const delta_job *job, int layers) {
    const ts_delta_step *step = job->step;
    int runs = layers * step->batch.span_count;
    double work = 4.0 * layers * step->batch.row_count * (double)ts_delta_state_floats(step->shape);
    ts_threads_run(ts_cpu(device)->threads, runs * step->shape.value_heads, work, run_head, job);
    ts_threads_run(ts_cpu(device)->threads, runs, 64.0 * runs * ts_delta_channels(step->shape), finish_run, job);
}

void ts_cpu_delta(ts_device *device, const ts_delta_params *params) {
    run_job(device, &(delta_job){&params->step, ts_cpu(device)->loops, .forward = params}, 1);
}

void ts_cpu_replay_paths(ts_device *device, const ts_replay_paths_params *params) {
    run_job(device, &(delta_job){&params->step, ts_cpu(device)->loops, .replay = params}, params->step.layers);
}
