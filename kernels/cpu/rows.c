/* Operations that treat each row alone: layout, embedding, gates, norms and rotary positions. */
#include "kernels/cpu/cpu.h"
#include "kernels/math/formulas.h"
#include "kernels/math/visibility.h"

/* What one element costs here, in the multiply-adds of a vector loop. */
enum {
    ELEMENT_WORK = 32
};

void ts_cpu_layout(ts_device *device, const ts_batch *batch) {
    (void)device;
    for (int row = 0; row < batch->row_count; row++) {
        ts_lay_out_row(batch, row);
    }
}

void ts_cpu_embed(ts_device *device, const ts_embed_params *params) {
    (void)device;
    for (int row = 0; row < params->rows; row++) {
        int held = ts_embedding_row(params, params->tokens[row]);
        void *out = ts_element(params->out, row, 0);
        if (held >= 0) {
            ts_convert(out, params->out.dtype, ts_element(params->table, held, 0), params->table.dtype, params->width);
        } else {
            memset(out, 0, params->width * ts_dtype_size(params->out.dtype));
        }
    }
}

void ts_cpu_add_rows(ts_device *device, const ts_add_rows_params *params) {
    (void)device;
    for (int column = 0; column < params->width; column++) {
        float sum = 0.0F;
        for (int row = 0; row < params->rows; row++) {
            sum += ts_load(params->in.data, params->in.dtype, (size_t)row * params->in.stride + column);
        }
        ts_store(params->out.data, params->out.dtype, column,
                 params->precision == TS_BF16 ? ts_rounded_to_bf16(sum) : sum);
    }
}

static void gate_row(const void *context, int row) {
    const ts_gate_params *params = context;
    void *out = ts_element(params->values, row, 0);
    for (int column = 0; column < params->heads * params->width; column++) {
        ts_store(out, params->values.dtype, column, ts_gated_value(params, row, column));
    }
}

void ts_cpu_gate(ts_device *device, const ts_gate_params *params) {
    double work = (double)params->rows * params->heads * params->width * ELEMENT_WORK;
    ts_threads_run(ts_cpu(device)->threads, params->rows, work, gate_row, params);
}

static void convolve_row(const void *context, int row) {
    const ts_convolve_params *params = context;
    void *out = ts_element(params->out, row, 0);
    for (int column = 0; column < params->width; column++) {
        ts_store(out, params->out.dtype, column, ts_convolved_value(params, row, column));
    }
}

void ts_cpu_convolve(ts_device *device, const ts_convolve_params *params) {
    int rows = params->batch.row_count;
    ts_threads_run(ts_cpu(device)->threads, rows, (double)rows * params->width * ELEMENT_WORK, convolve_row, params);
}

float ts_cpu_inverse_rms(const void *values, ts_dtype dtype, int width, float epsilon) {
    double squares = 0.0;
    for (int column = 0; column < width; column++) {
        double value = ts_load(values, dtype, column);
        squares += value * value;
    }
    return ts_inverse_rms((float)squares, width, epsilon);
}

static void norm_row(const void *context, int row) {
    const ts_norm_params *params = context;
    void *in = ts_element(params->in, row, 0);
    if (params->addend != NULL) {
        for (int column = 0; column < params->width; column++) {
            ((float *)in)[column] += params->addend[(size_t)row * params->width + column];
        }
    }
    if (params->copy.data != NULL) {
        ts_convert(ts_element(params->copy, row, 0), params->copy.dtype, in, params->in.dtype, params->width);
    }
    float scale = ts_cpu_inverse_rms(in, params->in.dtype, params->width, params->epsilon);
    void *out = ts_element(params->out, row, 0);
    for (int column = 0; column < params->width; column++) {
        float value = ts_load(in, params->in.dtype, column);
        ts_store(out, params->out.dtype, column, value * scale * params->weight[column]);
    }
}

void ts_cpu_norm(ts_device *device, const ts_norm_params *params) {
    double work = (double)params->rows * params->width * ELEMENT_WORK;
    ts_threads_run(ts_cpu(device)->threads, params->rows, work, norm_row, params);
}

static float normed(const ts_head_group *group, int head, const void *in, float scale, float gain, int column) {
    return ts_head_element(group, head, column, ts_load(in, group->in.dtype, column), scale, gain);
}

static void place_head(const ts_rope_store_params *params, const ts_head_group *group, int row, int head) {
    ts_row place = params->row_info[row];
    const void *in = ts_element(group->in, row, (size_t)head * group->in_step);
    void *out = ts_element(group->out, group->to_cache ? place.slot : row, (size_t)head * group->out_step);
    float scale = group->norm != NULL ? ts_cpu_inverse_rms(in, group->in.dtype, group->width, params->epsilon) : 1.0F;
    float gain = ts_gain_at(group->gain, place.position);
    if (!group->rotate) {
        for (int column = 0; column < group->width; column++) {
            ts_store(out, group->out.dtype, column, normed(group, head, in, scale, gain, column));
        }
        return;
    }
    for (int pair = 0; pair < group->width / 2; pair++) {
        int first;
        int second;
        ts_rope_columns(&params->rope, group->width, pair, &first, &second);
        float a = normed(group, head, in, scale, gain, first);
        float b = normed(group, head, in, scale, gain, second);
        ts_rope_turn(&params->rope, place.position, pair, &a, &b);
        ts_store(out, group->out.dtype, first, a);
        ts_store(out, group->out.dtype, second, b);
    }
}

static void place_row(const void *context, int row) {
    const ts_rope_store_params *params = context;
    if (params->row_info[row].span < 0) {
        return;
    }
    for (int group = 0; group < params->group_count; group++) {
        for (int head = 0; head < params->groups[group].heads; head++) {
            place_head(params, &params->groups[group], row, head);
        }
    }
}

void ts_cpu_rope_store(ts_device *device, const ts_rope_store_params *params) {
    double work = 0.0;
    for (int group = 0; group < params->group_count; group++) {
        work += (double)params->rows * params->groups[group].heads * params->groups[group].width * ELEMENT_WORK;
    }
    ts_threads_run(ts_cpu(device)->threads, params->rows, work, place_row, params);
}
