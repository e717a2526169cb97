/* The two inner loops that GEMMs and attention are made of, in a portable and an AVX2 version. Within a version,
 * each result is summed in an order that depends only on its length. */
#ifndef TS_KERNELS_CPU_LOOPS_H
#define TS_KERNELS_CPU_LOOPS_H

#include "kernels/cpu/elements.h"
#include "kernels/matrix.h"

enum {
    TS_DOT_ROWS = 4,
    TS_DOT_INPUTS = 3 /* with four rows, these fill AVX2's sixteen registers */
};

/* Rows of weights, or of keys. */
typedef struct ts_dot_rows {
    const void *values[TS_DOT_ROWS];
    const void *scales[TS_DOT_ROWS]; /* unless the values are plain */
    ts_dtype dtype;                  /* of the scales if there are any, else of the values */
    ts_encoding encoding;
    bool round_to_bf16; /* each quantised weight, after its scale */
    int width;
    size_t next_rows_bytes; /* from each row to the one that will follow it, as a hint; it need not exist */
} ts_dot_rows;

typedef struct ts_cpu_loops {
    const char *name;
    /* out[i][r] = inputs[i] . row r, for up to TS_DOT_INPUTS inputs. */
    void (*dots)(const ts_dot_rows *rows, const float *const *inputs, int count, float (*out)[TS_DOT_ROWS]);
    /* sum += weights[j] * rows[j], for each j in order. The rows are TS_F32 or TS_BF16. */
    void (*add_weighted)(float *sum, int width, const void *const *rows, ts_dtype dtype, const float *weights,
                         int count);
    /* Or NULL. Gives the bits of `dots` for as many of the leading inputs as it is faster for, and returns how many. */
    int (*many_dots)(const ts_dot_rows *rows, const float *const *inputs, int count, float (*out)[TS_DOT_ROWS]);
} ts_cpu_loops;

const ts_cpu_loops *ts_portable_loops(void);
const ts_cpu_loops *ts_avx2_loops(void); /* NULL on a processor that lacks AVX2, FMA or F16C */

#endif
