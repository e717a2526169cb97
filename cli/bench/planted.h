/* Checking a GEMM whose weights were made on the device: a sample of its outputs get weights that the host knows,
 * and are then computed again in double precision. */
#ifndef TS_CLI_BENCH_PLANTED_H
#define TS_CLI_BENCH_PLANTED_H

#include "kernels/matrix.h"

enum {
    TS_MAX_PLANTED_INPUTS = 18432
};

/* Determines the sample and its weights. They keep the size of an input, with BF16 activations. */
typedef struct ts_planted {
    int outputs, inputs; /* of the one member */
    bool gated;
    int bits; /* of a weight: 16, 8 or 4 */
    uint64_t seed;
} ts_planted;

/* The deviation of such weights. */
float ts_planted_deviation(int inputs);

void ts_plant_in_matrix(ts_device *device, ts_matrix *matrix, int member, const ts_planted *planted);
void ts_plant_in_view(ts_device *device, ts_view weights, const ts_planted *planted); /* 16 bits, and not gated */

/* One row of a GEMM, as BF16 on the host. */
typedef struct ts_product_row {
    const uint16_t *in, *out;
} ts_product_row;

/* The worst relative error in the sample, for inputs whose size is about 1. */
double ts_planted_error(const ts_planted *planted, const ts_product_row *rows, int count);

/* The `index`th of `count` numbers under `total`, one from each stretch of them; the first and last are among them. */
int ts_sampled(int index, int count, int total, uint64_t seed);

#endif
