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

typedef enum ts_encoding {
    TS_PLAIN, /* floating-point values, with no scales */
    TS_INT4,  /* compressed-tensors' packing: see ts_matrix_rows */
    TS_INT8,
    TS_FP8, /* E4M3, which only checkpoints hold: it is expanded while it loads */
} ts_encoding;

typedef struct ts_weight_format {
    ts_encoding encoding;
    ts_dtype dtype;                /* of plain values, or else of the scales */
    int group_rows, group_columns; /* of the values that share a scale; plain values ignore them */
} ts_weight_format;

/* Initialises the format of a ts_matrix, whose groups are always those that the kernels read. */
#define TS_MATRIX_FORMAT(encoding, dtype)                                                                              \
    { encoding, dtype, 1, TS_INT4_GROUP }

/* The bits of a quantised value, or 0 for plain ones. */
TS_INLINE int ts_encoding_bits(ts_encoding encoding) {
    return encoding == TS_PLAIN ? 0 : encoding == TS_INT4 ? 4 : 8;
}

/* The encoding of integers of 4 or 8 bits. Any other number means plain values. */
TS_INLINE ts_encoding ts_integer_encoding(int bits) {
    return bits == 4 ? TS_INT4 : bits == 8 ? TS_INT8 : TS_PLAIN;
}

/* "int4", "int8", "fp8", or the name of the plain values' type. */
const char *ts_weight_format_name(ts_weight_format format);

/* Uneven shards, for when the ranks do not divide an expert's width: some members of a stack are narrower, down to
 * nothing. Member m has the stack's own size only if (phase + m) % period < full. A GEMM leaves a narrow member's
 * missing outputs alone, and reads only its own inputs. */
typedef struct ts_uneven_shards {
    int period, phase, full; /* a period of 0 means that all members are full */
    int outputs, inputs;     /* of a narrow member */
} ts_uneven_shards;

typedef struct ts_matrix_shape {
    int count;   /* members of the stack: 1, or one for each head or expert of a grouped GEMM */
    int outputs; /* width of the GEMM */
    int inputs;
    bool gated; /* SwiGLU: output r is silu(row r . x) * (row outputs + r . x), so there are twice the rows */
    ts_weight_format format; /* as the weights are given; if they are quantised, `inputs` makes whole groups */
    ts_dtype activations;    /* TS_F32, or TS_BF16, which rounds the weights, and any scales before them, to BF16 */
    ts_uneven_shards narrow;
} ts_matrix_shape;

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
