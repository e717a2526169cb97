/* How a matrix is held, and where each member of its stack lies when the shards are uneven. Only kernels/ uses this. */
#ifndef TS_KERNELS_RUNTIME_SHARDS_H
#define TS_KERNELS_RUNTIME_SHARDS_H

#include "kernels/base/arithmetic.h"
#include "kernels/matrix.h"

enum {
    TS_TILE_ROWS = 32 /* a member of a tiled matrix has a multiple of this many rows */
};

typedef struct ts_member {
    int outputs, inputs;
    int rows;                             /* as held: both halves if gated, and padded if tiled */
    int value_row_bytes, scale_row_bytes; /* tiles hold their own scales, which then count among the values' bytes */
    char *values, *scales;                /* if it is tiled, `scales` holds the rows' factors, or is NULL */
} ts_member;

struct ts_matrix {
    ts_matrix_shape shape;
    ts_dtype dtype; /* of the values as held, or of their scales if they are quantised */
    /* A tiled member is in the tensor-core layout of cuda/gemm/tiles.cuh: a quantised tile of 32 x 32 is 512 or 1024
     * bytes of values and then its scales. Any other is [rows, inputs], with quantised values as in ts_matrix_rows
     * and scales that include the factors. Members follow one another with no gaps. */
    bool tiled;
    ts_member full, narrow; /* the two sizes; `full` also has the addresses of the whole stack */
};

/* The bytes of scales in a tile, for each of its rows. */
#define TS_TILE_SCALE_BYTES(encoding)                                                                                  \
    ((encoding) == TS_PLAIN ? 0 : (encoding) == TS_UINT4 ? 4 : (encoding) == TS_FP8 ? 1 : 2)

/* How many of the numbers under `end` fall on a full place of the pattern. */
TS_INLINE int ts_full_places(const ts_uneven_shards *pattern, int end) {
    return end / pattern->period * pattern->full + ts_min(end % pattern->period, pattern->full);
}

typedef struct ts_member_offsets {
    size_t values, scales; /* bytes */
} ts_member_offsets;

/* Where a member starts; with the stack's count, its whole size. */
TS_INLINE ts_member_offsets ts_offsets_of_member(const ts_matrix *matrix, int index) {
    const ts_uneven_shards *pattern = &matrix->shape.narrow;
    int full = index;
    if (pattern->period > 0) {
        full = ts_full_places(pattern, pattern->phase + index) - ts_full_places(pattern, pattern->phase);
    }
    size_t full_rows = (size_t)full * matrix->full.rows;
    size_t narrow_rows = (size_t)(index - full) * matrix->narrow.rows;
    ts_member_offsets offsets = {
        full_rows * matrix->full.value_row_bytes + narrow_rows * matrix->narrow.value_row_bytes,
        full_rows * matrix->full.scale_row_bytes + narrow_rows * matrix->narrow.scale_row_bytes};
    return offsets;
}

TS_INLINE ts_member ts_member_of(const ts_matrix *matrix, int index) {
    const ts_uneven_shards *pattern = &matrix->shape.narrow;
    bool is_full = pattern->period == 0 || (pattern->phase + index) % pattern->period < pattern->full;
    ts_member member = is_full ? matrix->full : matrix->narrow;
    ts_member_offsets offsets = ts_offsets_of_member(matrix, index);
    member.values = matrix->full.values + offsets.values;
    member.scales = matrix->full.scales != NULL ? matrix->full.scales + offsets.scales : NULL;
    return member;
}

#endif
