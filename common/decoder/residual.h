/* The residual stream of a pre-norm transformer, which both the target and the drafter are. It is kept in float32. */
#ifndef TS_COMMON_DECODER_RESIDUAL_H
#define TS_COMMON_DECODER_RESIDUAL_H

#include "kernels/ops.h"

typedef struct ts_residual {
    ts_device *device;
    float epsilon;
    ts_view stream; /* float32 [max rows, hidden] */
    ts_view update; /* float32 [max rows, hidden]: each sublayer leaves its output here */
    ts_view normed; /* [max rows, hidden]: each sublayer's input */
} ts_residual;

ts_residual ts_residual_create(ts_device *device, ts_arena *arena, ts_dtype activations, int max_rows, int hidden,
                               float epsilon);

/* Norms the stream, which holds the embedded tokens, for the first sublayer. */
void ts_residual_start(const ts_residual *residual, int rows, const float *norm);

/* Adds the update to the stream and norms it for the next sublayer. `copy`, unless its data is NULL, gets the sum. */
void ts_residual_advance(const ts_residual *residual, int rows, const float *norm, ts_view copy);

/* out = matrix in, for a stack of one. */
void ts_project(ts_device *device, ts_view out, ts_view in, const ts_matrix *matrix, int rows);

#endif
