/* Attention with an online softmax. A row walks its keys by position, wherever they are stored, so a tree node, a
 * prompt token and a plainly decoded token add the same numbers in the same order. */
#include "kernels/cpu/cpu.h"
#include "kernels/math/fp8_rows.h"
#include "kernels/math/visibility.h"

#include <math.h>

enum {
    TILE_KEYS = 16 * TS_DOT_ROWS,
    TASK_HEADS = 2 * TS_DOT_INPUTS /* heads of one KV head that share each tile while it is in the CPU's cache */
};

typedef struct attention_job {
    const ts_attention_params *params;
    const ts_cpu_loops *loops;
    int heads_per_kv, tasks_per_kv;
} attention_job;

typedef struct head_state {
    float highest, total; /* of the scores so far, and of exp(score - highest) */
    float query[TS_MAX_HEAD_WIDTH];
    float sum[TS_MAX_HEAD_WIDTH];
} head_state;

typedef struct key_tile {
    int count;
    const void *keys[TILE_KEYS];
    const void *values[TILE_KEYS];
} key_tile;

static void score_tile(const attention_job *job, const key_tile *tile, const head_state *states, int heads,
                       float scores[TASK_HEADS][TILE_KEYS]) {
    const float *queries[TASK_HEADS];
    for (int head = 0; head < heads; head++) {
        queries[head] = states[head].query;
    }
    ts_dot_rows rows = {.dtype = job->params->cache.dtype, .width = job->params->shape.key_width};
    for (int key = 0; key < tile->count; key += TS_DOT_ROWS) {
        for (int i = 0; i < TS_DOT_ROWS; i++) {
            rows.values[i] = tile->keys[ts_min(key + i, tile->count - 1)];
        }
        float dots[TASK_HEADS][TS_DOT_ROWS];
        for (int head = 0; head < heads; head += TS_DOT_INPUTS) {
            job->loops->dots(&rows, queries + head, ts_min(TS_DOT_INPUTS, heads - head), dots + head);
        }
        for (int head = 0; head < heads; head++) {
            for (int i = 0; i < TS_DOT_ROWS; i++) {
                scores[head][key + i] = dots[head][i] * job->params->scale;
            }
        }
    }
}

/* Turns the scores into weights, in place, and adds the weighted values. */
static void absorb_tile(const attention_job *job, const key_tile *tile, head_state *state, float *scores) {
    int width = job->params->shape.value_width;
    float highest = state->highest;
    for (int key = 0; key < tile->count; key++) {
        highest = scores[key] > highest ? scores[key] : highest;
    }
    float decay = expf(state->highest - highest);
    float tile_total = 0.0F;
    for (int key = 0; key < tile->count; key++) {
        scores[key] = expf(scores[key] - highest);
        tile_total += scores[key];
    }
    state->highest = highest;
    state->total = state->total * decay + tile_total;
    for (int column = 0; column < width; column++) {
        state->sum[column] *= decay;
    }
    job->loops->add_weighted(state->sum, width, tile->values, job->params->cache.dtype, scores, tile->count);
}

static void attend(const attention_job *job, int row, int kv_head, head_state *states, int heads) {
    const ts_attention_params *params = job->params;
    const ts_span *span = &params->batch.spans[params->batch.rows[row].span];
    ts_key_range visible = ts_visible_keys(params, span, params->batch.rows[row].position);
    size_t column = (size_t)kv_head * ts_cached_head_width(&params->shape);
    float scores[TASK_HEADS][TILE_KEYS] = {0};
    for (int first = visible.first; first < visible.end; first += TILE_KEYS) {
        key_tile tile = {.count = ts_min(TILE_KEYS, visible.end - first)};
        for (int key = 0; key < tile.count; key++) {
            int slot = ts_key_slot(&params->batch, span, row, first + key);
            tile.keys[key] = ts_element(params->cache, slot, column);
            tile.values[key] = ts_element(params->cache, slot, column + params->shape.value_offset);
        }
        score_tile(job, &tile, states, heads, scores);
        for (int head = 0; head < heads; head++) {
            absorb_tile(job, &tile, &states[head], scores[head]);
        }
    }
}

static void attention_task(const void *context, int task) {
    const attention_job *job = context;
    const ts_attention_params *params = job->params;
    const ts_attention_shape *shape = &params->shape;
    int row = task / job->tasks_per_kv / shape->kv_heads;
    int kv_head = task / job->tasks_per_kv % shape->kv_heads;
    if (params->batch.rows[params->first_row + row].span < 0) {
        return;
    }
    int skipped = task % job->tasks_per_kv * TASK_HEADS;
    int heads = ts_min(TASK_HEADS, job->heads_per_kv - skipped);
    size_t first_head = (size_t)kv_head * job->heads_per_kv + skipped;

    head_state states[TASK_HEADS];
    for (int head = 0; head < heads; head++) {
        states[head].highest = -INFINITY;
        states[head].total = 0.0F;
        memset(states[head].sum, 0, (size_t)shape->value_width * sizeof(float));
        ts_convert(states[head].query, TS_F32, ts_element(params->query, row, (first_head + head) * shape->key_width),
                   params->query.dtype, shape->key_width);
    }
    attend(job, params->first_row + row, kv_head, states, heads);
    for (int head = 0; head < heads; head++) {
        void *out = ts_element(params->out, row, (first_head + head) * shape->value_width);
        for (int column = 0; column < shape->value_width; column++) {
            ts_store(out, params->out.dtype, column, states[head].sum[column] / states[head].total);
        }
    }
}

void ts_cpu_attention(ts_device *device, const ts_attention_params *params) {
    const ts_attention_shape *shape = &params->shape;
    int heads_per_kv = shape->heads / shape->kv_heads;
    attention_job job = {params, ts_cpu(device)->loops, heads_per_kv, ts_ceil_div(heads_per_kv, TASK_HEADS)};
    int rows = params->batch.row_count - params->first_row;
    double work = (double)rows * shape->heads * params->batch.max_context * shape->key_width;
    if (params->fp8.rows.data != NULL) {
        ts_sync_fp8_params sync = ts_sync_before(params);
        ts_cpu_sync_fp8(device, &sync);
    }
    ts_cpu_count_call(device);
    ts_threads_run(ts_cpu(device)->threads, rows * shape->kv_heads * job.tasks_per_kv, work, attention_task, &job);
}
