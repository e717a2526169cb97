/* The two inner loops that products and attention are made of, in a portable and an AVX2 version. Within a version,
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
    const void *scales[TS_DOT_ROWS]; /* INT4 only */
    ts_dtype dtype;                  /* of the values, or of INT4's scales */
    bool int4;
    bool round_to_bf16; /* each INT4 weight, after its scale */
    int width;
} ts_dot_rows;

typedef struct ts_cpu_loops {
    const char *name;
    /* out[i][r] = inputs[i] . row r, for up to TS_DOT_INPUTS inputs. */
    void (*dots)(const ts_dot_rows *rows, const float *const *inputs, int count, float (*out)[TS_DOT_ROWS]);
    /* sum += weights[j] * rows[j], for each j in order. The rows are TS_F32 or TS_BF16. */
    void (*add_weighted)(float *sum, int width, const void *const *rows, ts_dtype dtype, const float *weights,
                         int count);
} ts_cpu_loops;

const ts_cpu_loops *ts_portable_loops(void);
const ts_cpu_loops *ts_avx2_loops(void); /* NULL on a processor that lacks AVX2, FMA or F16C */

/* The sixteen weights that the nibbles of one INT4 group can stand for. */
static inline void ts_int4_levels(const ts_dot_rows *rows, int row, int group, float levels[16]) {
    float scale = ts_load(rows->scales[row], rows->dtype, group);
    for (int nibble = 0; nibble < 16; nibble++) {
        float weight = (float)(nibble - 8) * scale;
        levels[nibble] = rows->round_to_bf16 ? ts_rounded_to_bf16(weight) : weight;
    }
}

#endif
