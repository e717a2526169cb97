/* Weight matrices, held in whatever layout the device's kernels read best. */
#ifndef TS_KERNELS_MATRIX_H
#define TS_KERNELS_MATRIX_H

#include "kernels/base/arithmetic.h"
#include "kernels/device.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    TS_INT4_GROUP = 32 /* columns that share a scale */
};

typedef struct ts_matrix ts_matrix;

/* Makes some members of a stack smaller, down to nothing: member m has the stack's own size only if
 * (phase + m) % period < full. Products leave a narrow member's missing outputs alone, and read only its own inputs. */
typedef struct ts_narrowing {
    int period, phase, full; /* a period of 0 means that all members are full */
    int outputs, inputs;
} ts_narrowing;

typedef struct ts_matrix_shape {
    int count;   /* matrices in the stack: 1, or one for each head or expert */
    int outputs; /* width of the product */
    int inputs;
    bool gated;           /* SwiGLU: output r is silu(row r . x) * (row outputs + r . x), so there are twice the rows */
    bool int4;            /* 4-bit values, which stay packed; `inputs` is a multiple of TS_INT4_GROUP */
    ts_dtype stored;      /* the type of the values, or of INT4's scales, in the checkpoint */
    ts_dtype activations; /* TS_F32, or TS_BF16, which rounds the weights, and INT4's scales before them, to BF16 */
    ts_narrowing narrow;
    bool int8; /* as `int4`, which it excludes, with 8-bit values */
} ts_matrix_shape;

/* The bits of a quantised weight, or 0 for floating-point weights. */
TS_INLINE int ts_weight_bits(const ts_matrix_shape *shape) {
    return (shape->int4 ? 4 : 0) + (shape->int8 ? 8 : 0);
}

/* Rows as a checkpoint holds them, in host memory of any alignment. INT4 is compressed-tensors' packing: column c is
 * nibble c % 2 of byte c / 2, and means (nibble - 8) * scale[c / TS_INT4_GROUP]. In INT8 it is byte c, and
 * means (byte - 128) times the same scale. */
typedef struct ts_matrix_rows {
    const void *values;
    size_t value_stride; /* bytes from one row to the next */
    const void *scales;  /* INT4 and INT8 only */
    size_t scale_stride;
    ts_dtype dtype; /* of the scales if there are any, else of the values */
    int rows;
} ts_matrix_rows;

/* A zeroed matrix that the arena owns, or NULL, as from ts_arena_alloc. */
ts_matrix *ts_matrix_create(ts_arena *arena, const ts_matrix_shape *shape);
const ts_matrix_shape *ts_matrix_describe(const ts_matrix *matrix);

/* Fills rows from `first_row` on, of matrix `member` of the stack. The source is read before the call returns. */
void ts_matrix_write(ts_device *device, ts_matrix *matrix, int member, int first_row, const ts_matrix_rows *source);

#ifdef __cplusplus
}
#endif
#endif
