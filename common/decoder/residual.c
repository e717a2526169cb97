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

ts_step_part ts_residual_part(const ts_residual *residual, const ts_batch *batch, ts_range rows) {
    ts_step_part part = {.batch = *batch,
                         .first_row = rows.first,
                         .rows = rows.count,
                         .row_info = batch->rows + rows.first,
                         .stream = ts_view_from_row(residual->stream, rows.first),
                         .update = ts_view_from_row(residual->update, rows.first),
                         .normed = ts_view_from_row(residual->normed, rows.first)};
    part.batch.row_count = rows.first + rows.count;
    return part;
}

/* Ranks exchange their parts in the activations' type. */
static ts_sum_params sum_of(const ts_residual *residual, ts_view values, int rows) {
    return (ts_sum_params){.values = values.data,
                           .rows = rows,
                           .width = values.stride,
                           .wire = residual->normed.dtype,
                           .scratch = residual->scratch->data};
}

/* `addend` is the part's update, or NULL to sum the stream itself. */
static void sum_and_norm(const ts_residual *residual, const ts_step_part *part, const ts_residual_step *step,
                         const float *addend) {
    ts_norm_params norm = {.out = part->normed,
                           .in = part->stream,
                           .addend = addend,
                           .copy = step->copy,
                           .weight = step->norm,
                           .epsilon = residual->epsilon,
                           .rows = part->rows,
                           .width = part->stream.stride};
    if (residual->ranks.count > 1) {
        ts_sum_params sum = sum_of(residual, addend != NULL ? part->update : part->stream, part->rows);
        sum.upcoming = step->upcoming;
        sum.overlaps = step->overlaps;
        ts_op_all_reduce_norm(residual->ranks.collective, &sum, &norm);
    } else {
        ts_op_norm(residual->device, &norm);
    }
}

void ts_residual_start(const ts_residual *residual, const ts_step_part *part, const ts_residual_step *step) {
    sum_and_norm(residual, part, step, NULL);
}

void ts_residual_advance(const ts_residual *residual, const ts_step_part *part, const ts_residual_step *step) {
    sum_and_norm(residual, part, step, part->update.data);
}

void ts_clear_update(ts_device *device, ts_view update, int rows) {
    /* A sum of no rows is zero. */
    ts_op_add_rows(device, &(ts_add_rows_params){.out = update, .width = rows * update.stride});
}

void ts_residual_sum_update(const ts_residual *residual, int rows) {
    ts_sum_params sum = sum_of(residual, residual->update, rows);
    ts_collective_all_reduce(residual->ranks.collective, &sum);
}

void ts_project(ts_device *device, ts_view out, ts_view in, const ts_matrix *matrix, int rows) {
    ts_op_matmul(device, &(ts_matmul_params){.out = out, .in = in, .matrix = matrix, .rows = rows});
}
