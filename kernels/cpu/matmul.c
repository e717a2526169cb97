/* Dense and grouped GEMMs. Each output is one dot product over the whole input, so neither the number of
 * rows nor the division into tasks can change it. */
#include "kernels/base/arithmetic.h"
#include "kernels/cpu/cpu.h"
#include "kernels/math/formulas.h"

#include <stdlib.h>

enum {
    TASK_OUTPUTS = 32,
    CACHED_INPUTS = 8 * TS_DOT_INPUTS /* rows of input that a task's weights pass over together */
};

typedef struct gemm {
    const ts_cpu_loops *loops;
    const ts_matrix *matrix;
    ts_view out, in;
    int in_step, out_step;
    int rows;               /* dense: every member multiplies all of these */
    const int32_t *in_rows; /* dense only, and optional */
    ts_cpu_plan plan;       /* experts: each member multiplies its own picks */
    int picks_per_input;
    float *widened; /* if the input is BF16: a float copy of what each (member, row) or pick reads */
} gemm;

/* One input row under one member of the stack. */
typedef struct operand {
    const void *in;
    size_t out_row;
    size_t serial; /* numbers the operands of the whole GEMM */
} operand;

static int operand_count(const gemm *job, int member) {
    return job->plan.picks != NULL ? job->plan.starts[member + 1] - job->plan.starts[member] : job->rows;
}

static operand operand_of(const gemm *job, int member, int index) {
    if (job->plan.picks != NULL) {
        int pick = job->plan.picks[job->plan.starts[member] + index];
        return (operand){ts_element(job->in, pick / job->picks_per_input, 0), pick, pick};
    }
    int row = job->in_rows != NULL ? job->in_rows[index] : index;
    return (operand){ts_element(job->in, row, (size_t)member * job->in_step), index,
                     (size_t)member * job->rows + index};
}

/* The rows for the outputs from `output` on: four, or two gates and then their two ups. The last output repeats. */
static ts_dot_rows weight_rows(const ts_matrix *matrix, const ts_member *held, int output) {
    const ts_matrix_shape *shape = &matrix->shape;
    ts_dot_rows rows = {.dtype = matrix->dtype,
                        .encoding = shape->format.encoding,
                        .round_to_bf16 = shape->activations == TS_BF16 && !ts_has_wide_scales(shape->format.encoding),
                        .width = held->inputs};
    int outputs = shape->gated ? TS_DOT_ROWS / 2 : TS_DOT_ROWS;
    rows.next_rows_bytes = outputs * held->value_row_bytes;
    for (int i = 0; i < TS_DOT_ROWS; i++) {
        size_t row = ts_min(output + i % outputs, held->outputs - 1) + i / outputs * held->outputs;
        rows.values[i] = held->values + row * held->value_row_bytes;
        rows.scales[i] = held->scales != NULL ? held->scales + row * held->scale_row_bytes : NULL;
    }
    return rows;
}

/* Returns how many of the inputs it took. */
static int take_inputs(const ts_cpu_loops *loops, const ts_dot_rows *rows, const float *const *inputs, int count,
                       float (*out)[TS_DOT_ROWS]) {
    int taken = loops->many_dots != NULL ? loops->many_dots(rows, inputs, count, out) : 0;
    if (taken == 0) {
        taken = ts_min(TS_DOT_INPUTS, count);
        loops->dots(rows, inputs, taken, out);
    }
    return taken;
}

static void multiply_block(const gemm *job, int member, int first_output, int first_operand, int operands) {
    const ts_matrix_shape *shape = &job->matrix->shape;
    const float *inputs[CACHED_INPUTS];
    void *outputs[CACHED_INPUTS];
    for (int i = 0; i < operands; i++) {
        operand one = operand_of(job, member, first_operand + i);
        inputs[i] = job->widened != NULL ? job->widened + one.serial * shape->inputs : one.in;
        outputs[i] = ts_element(job->out, one.out_row, (size_t)member * job->out_step);
    }
    int step = shape->gated ? TS_DOT_ROWS / 2 : TS_DOT_ROWS;
    ts_member held = ts_member_of(job->matrix, member);
    int end = ts_min(first_output + TASK_OUTPUTS, held.outputs);
    for (int output = first_output; output < end; output += step) {
        ts_dot_rows rows = weight_rows(job->matrix, &held, output);
        float sums[CACHED_INPUTS][TS_DOT_ROWS];
        for (int i = 0; i < operands;) {
            i += take_inputs(job->loops, &rows, inputs + i, operands - i, sums + i);
        }
        for (int i = 0; i < operands; i++) {
            for (int j = 0; j < step && output + j < end; j++) {
                float value = shape->gated ? ts_swiglu(sums[i][j], sums[i][j + step]) : sums[i][j];
                ts_store(outputs[i], job->out.dtype, output + j, value);
            }
        }
    }
}

static void multiply_task(const void *context, int task) {
    const gemm *job = context;
    int tasks_per_member = ts_ceil_div(job->matrix->shape.outputs, TASK_OUTPUTS);
    int member = task / tasks_per_member;
    int operands = operand_count(job, member);
    for (int first = 0; first < operands; first += CACHED_INPUTS) {
        multiply_block(job, member, task % tasks_per_member * TASK_OUTPUTS, first,
                       ts_min(CACHED_INPUTS, operands - first));
    }
}

static bool widen_inputs(ts_cpu_device *cpu, gemm *job, size_t operands) {
    const ts_matrix_shape *shape = &job->matrix->shape;
    size_t count = operands * shape->inputs;
    if (count > cpu->widened_count) {
        free(cpu->widened);
        cpu->widened = malloc(count * sizeof(float));
        cpu->widened_count = cpu->widened != NULL ? count : 0;
    }
    if (cpu->widened == NULL) {
        ts_device_fail(&cpu->base, TS_EXHAUSTED, "out of host memory for a GEMM's inputs");
        return false;
    }
    job->widened = cpu->widened;
    for (int member = 0; member < shape->count; member++) {
        for (int index = 0; index < operand_count(job, member); index++) {
            operand one = operand_of(job, member, index);
            ts_convert(job->widened + one.serial * shape->inputs, TS_F32, one.in, job->in.dtype, shape->inputs);
        }
    }
    return true;
}

static void multiply(ts_device *device, gemm *job, size_t operands) {
    ts_cpu_device *cpu = ts_cpu(device);
    const ts_matrix_shape *shape = &job->matrix->shape;
    ts_cpu_count_call(device);
    job->loops = cpu->loops;
    if (job->in.dtype == TS_F32 || widen_inputs(cpu, job, operands)) {
        ts_threads_run(cpu->threads, shape->count * ts_ceil_div(shape->outputs, TASK_OUTPUTS),
                       (double)operands * job->matrix->full.rows * shape->inputs, multiply_task, job);
    }
}

void ts_cpu_matmul(ts_device *device, const ts_matmul_params *params) {
    gemm job = {.matrix = params->matrix,
                .out = params->out,
                .in = params->in,
                .in_step = params->in_step,
                .out_step = params->out_step,
                .rows = params->rows,
                .in_rows = params->in_rows};
    multiply(device, &job, (size_t)params->rows * params->matrix->shape.count);
}

void ts_cpu_expert_matmul(ts_device *device, const ts_expert_matmul_params *params) {
    gemm job = {.matrix = params->matrix,
                .out = params->out,
                .in = params->in,
                .plan = ts_cpu_plan_of(&params->routing),
                .picks_per_input = params->in_by_pick ? 1 : params->routing.top_k};
    multiply(device, &job, (size_t)params->routing.rows * params->routing.top_k);
}
