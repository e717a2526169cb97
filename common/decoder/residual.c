#include "common/decoder/residual.h"

ts_residual ts_residual_create(ts_device *device, ts_arena *arena, ts_dtype activations, int max_rows, int hidden,
                               float epsilon) {
    ts_residual residual = {.device = device, .epsilon = epsilon};
    residual.stream = ts_arena_view(arena, TS_F32, max_rows, hidden);
    residual.update = ts_arena_view(arena, TS_F32, max_rows, hidden);
    residual.normed = ts_arena_view(arena, activations, max_rows, hidden);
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

void ts_residual_start(const ts_residual *residual, int rows, const float *norm) {
    ts_norm_params params = norm_of_stream(residual, rows, norm);
    ts_op_norm(residual->device, &params);
}

void ts_residual_advance(const ts_residual *residual, int rows, const float *norm, ts_view copy) {
    ts_norm_params params = norm_of_stream(residual, rows, norm);
    params.addend = residual->update.data;
    params.copy = copy;
    ts_op_norm(residual->device, &params);
}

void ts_project(ts_device *device, ts_view out, ts_view in, const ts_matrix *matrix, int rows) {
    ts_op_matmul(device, &(ts_matmul_params){.out = out, .in = in, .matrix = matrix, .rows = rows});
}
