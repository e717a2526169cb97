/* Stores a step's rows in a layer of an FP8 cache, and expands the keys that they see. */
#include "kernels/cpu/cpu.h"
#include "kernels/math/fp8_rows.h"

enum {
    VALUE_WORK = 8 /* what one value costs, in the multiply-adds of a vector loop */
};

static void expand_row(const ts_sync_fp8_params *params, int slot) {
    const uint8_t *row = ts_fp8_row(&params->layer, slot);
    const uint8_t *scales = row + ts_fp8_scales_offset(params->layer.width, params->layer.coded);
    for (int first = 0; first < params->layer.coded; first += TS_FP8_GROUP) {
        float values[TS_FP8_GROUP];
        int count = ts_min(TS_FP8_GROUP, params->layer.coded - first);
        for (int i = 0; i < count; i++) {
            values[i] = ts_fp8_value(row[first + i], scales[first / TS_FP8_GROUP]);
        }
        ts_convert(ts_element(params->working, slot, first), params->working.dtype, values, TS_F32, count);
    }
    ts_convert(ts_element(params->working, slot, params->layer.coded), params->working.dtype,
               row + ts_fp8_tail_offset(params->layer.coded), TS_BF16, params->layer.width - params->layer.coded);
}

static void store_row(const void *context, int index) {
    const ts_sync_fp8_params *params = context;
    ts_row place = params->batch.rows[params->first_row + index];
    if (place.span < 0) {
        return;
    }
    uint8_t *row = ts_fp8_row(&params->layer, place.slot);
    for (int first = 0; first < params->layer.coded; first += TS_FP8_GROUP) {
        int end = ts_min(first + TS_FP8_GROUP, params->layer.coded);
        int highest = 0;
        for (int column = first; column < end; column++) {
            highest = ts_max(highest, ts_exponent_byte(ts_view_value(params->working, place.slot, column)));
        }
        int scale = ts_fp8_scale_for(highest);
        row[ts_fp8_scales_offset(params->layer.width, params->layer.coded) + first / TS_FP8_GROUP] = (uint8_t)scale;
        for (int column = first; column < end; column++) {
            row[column] = (uint8_t)ts_fp8_code(ts_view_value(params->working, place.slot, column), scale);
        }
    }
    ts_convert(row + ts_fp8_tail_offset(params->layer.coded), TS_BF16,
               ts_element(params->working, place.slot, params->layer.coded), params->working.dtype,
               params->layer.width - params->layer.coded);
    expand_row(params, place.slot);
}

typedef struct span_job {
    const ts_sync_fp8_params *params;
    const ts_span *span;
    ts_key_range keys;
} span_job;

static void expand_piece(const void *context, int piece) {
    const span_job *job = context;
    int first = job->keys.first + piece * TS_PAGE_TOKENS;
    for (int index = first; index < ts_min(first + TS_PAGE_TOKENS, job->keys.end); index++) {
        expand_row(job->params, ts_slot(job->params->batch.pages, job->span, index));
    }
}

/* Spans take turns, as they may share pages. */
void ts_cpu_sync_fp8(ts_device *device, const ts_sync_fp8_params *params) {
    ts_threads *threads = ts_cpu(device)->threads;
    double row_work = (double)params->layer.width * VALUE_WORK;
    int rows = params->batch.row_count - params->first_row;
    ts_threads_run(threads, rows, 4 * rows * row_work, store_row, params);
    for (const ts_span *span = params->batch.spans; span < params->batch.spans + params->batch.span_count; span++) {
        span_job job = {params, span, ts_expanded_keys(params, span)};
        int keys = job.keys.end - job.keys.first;
        ts_threads_run(threads, ts_ceil_div(keys, TS_PAGE_TOKENS), keys * row_work, expand_piece, &job);
    }
}
