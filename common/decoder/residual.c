#include "common/decoder/residual.h"

ts_residual ts_residual_create(ts_device *device, ts_arena *arena, ts_scratch *scratch, ts_ranks ranks,
                               ts_dtype activations, int max_rows, int hidden, float epsilon) {
    ts_residual residual = {.device = device, .ranks = ranks, .epsilon = epsilon, .scratch = scratch};
    residual.stream = ts_arena_view(arena, TS_F32, max_rows, hidden);
    residual.update = ts_arena_view(arena, TS_F32, max_rows, hidden);
    residual.normed = ts_arena_view(arena, activations, max_rows, hidden);
    if (ranks.count > 1) {
        ts_scratch_require(scratch, ts_sum_scratch_bytes(ranks.count, max_rows * hidden, activations));
    }
    return residual;
}

static ts_norm_params norm_of_stream(const ts_residual *residual, int rows, const float *norm) {
    return (ts_norm_params){.out = residual->normed,
                            .in = residual->stream,
                            .weight = norm,
                            .epsilon = residual->epsilon,
                            .rows = rows,
                            .width = residual->stream.stride};
}

/* Ranks exchange their parts in the activations' type. */
static ts_sum_params sum_of(const ts_residual *residual, ts_view part, int rows) {
    return (ts_sum_params){.values = part.data,
                           .count = rows * part.stride,
                           .wire = residual->normed.dtype,
                           .scratch = residual->scratch->data};
}

static void sum_and_norm(const ts_residual *residual, ts_view part, const ts_norm_params *norm) {
    if (residual->ranks.count > 1) {
        ts_sum_params sum = sum_of(residual, part, norm->rows);
        ts_op_all_reduce_norm(residual->ranks.collective, &sum, norm);
    } else {
        ts_op_norm(residual->device, norm);
    }
}

void ts_residual_start(const ts_residual *residual, int rows, const float *norm) {
    ts_norm_params params = norm_of_stream(residual, rows, norm);
    sum_and_norm(residual, residual->stream, &params);
}

void ts_residual_advance(const ts_residual *residual, int rows, const float *norm, ts_view copy) {
    ts_norm_params params = norm_of_stream(residual, rows, norm);
    params.addend = residual->update.data;
    params.copy = copy;
    sum_and_norm(residual, residual->update, &params);
}

void ts_residual_clear_update(const ts_residual *residual, int rows) {
    /* A sum of no rows is zero. */
    ts_op_add_rows(residual->device,
                   &(ts_add_rows_params){.out = residual->update, .width = rows * residual->update.stride});
}

void ts_residual_sum_update(const ts_residual *residual, int rows) {
    ts_sum_params sum = sum_of(residual, residual->update, rows);
    ts_collective_all_reduce(residual->ranks.collective, &sum);
}

void ts_project(ts_device *device, ts_view out, ts_view in, const ts_matrix *matrix, int rows) {
    ts_op_matmul(device, &(ts_matmul_params){.out = out, .in = in, .matrix = matrix, .rows = rows});
}
