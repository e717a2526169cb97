/* Weight matrices, held in whatever layout the device's kernels read best. */
#ifndef TS_KERNELS_MATRIX_H
#define TS_KERNELS_MATRIX_H

#include "kernels/base/arithmetic.h"
#include "kernels/device.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    TS_INT4_GROUP = 32, /* columns that share a scale */
    TS_FP4_GROUP = 16,
    TS_FP8_ROWS = 8, /* see ts_matrix_rows */
};

typedef struct ts_matrix ts_matrix;

typedef enum ts_encoding {
    TS_PLAIN, /* floating-point values, with no scales */
    TS_INT4,  /* compressed-tensors' packing: see ts_matrix_rows */
    TS_INT8,
    TS_UINT4, /* with zero points, as in AWQ and GPTQ */
    TS_FP8,   /* E4M3 */
    TS_FP4,   /* NVFP4's E2M1 */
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
    return encoding == TS_PLAIN ? 0 : encoding == TS_INT8 || encoding == TS_FP8 ? 8 : 4;
}

/* Whether its scales are float32, whatever the activations are. */
TS_INLINE bool ts_has_wide_scales(ts_encoding encoding) {
    return encoding >= TS_UINT4;
}

/* Whether each row has a factor as well. */
TS_INLINE bool ts_has_factors(ts_encoding encoding) {
    return encoding == TS_FP8 || encoding == TS_FP4;
}

/* The columns that share a scale in ts_matrix_rows. */
TS_INLINE int ts_scale_columns(ts_encoding encoding) {
    return encoding == TS_FP4 ? TS_FP4_GROUP : TS_INT4_GROUP;
}

/* The encoding of integers of 4 or 8 bits. Any other number means plain values. */
TS_INLINE ts_encoding ts_integer_encoding(int bits) {
    return bits == 4 ? TS_INT4 : bits == 8 ? TS_INT8 : TS_PLAIN;
}

/* "int4", "int8", "uint4", "fp8", "fp4", or the name of the plain values' type. */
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
    ts_dtype activations;    /* TS_F32, or TS_BF16, which rounds plain, INT4 and INT8 weights, and first their scales */
    ts_uneven_shards narrow;
} ts_matrix_shape;

/* Rows as a checkpoint holds them, in host memory of any alignment. INT4 is compressed-tensors' packing: column c is
 * nibble c % 2 of byte c / 2, and means (nibble - 8) * scale[c / TS_INT4_GROUP]. In INT8 it is byte c, and
 * means (byte - 128) times the same scale.
 *
 * The other encodings pack their codes alike, and math/levels.h says what those mean. Their scales are float32:
 *   UINT4  The low four bits of a scale hold the zero point.
 *   FP8    Each TS_FP8_ROWS aligned rows of a member, or of its gates or its ups, have the same scales.
 *   FP4    There is one for each TS_FP4_GROUP columns, and E4M3 holds it exactly.
 * On tensor cores such a scale keeps 12 significant bits, its product with a level is rounded to BF16, and the row's
 * factor multiplies the sum. Elsewhere these weights are not rounded. */
typedef struct ts_matrix_rows {
    const void *values;
    size_t value_stride; /* bytes from one row to the next */
    const void *scales;  /* unless the values are plain */
    size_t scale_stride;
    ts_dtype dtype; /* of the scales if there are any, else of the values */
    int rows;
    const float *factors; /* [rows], if ts_has_factors */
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
