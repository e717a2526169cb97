/* The size of a kernel's error. NaN is the worst of all, and is never lost. */
#ifndef TS_CLI_BENCH_ERRORS_H
#define TS_CLI_BENCH_ERRORS_H

#include "kernels/base/float_bits.h"

#include <math.h>

static inline double ts_worse_error(double a, double b) {
    return isnan(a) || a > b ? a : b;
}

/* `typical` is the size of such results, and keeps the error of one near zero from counting for too much. */
static inline double ts_relative_error(double actual, double expected, double typical) {
    return fabs(actual - expected) / (fabs(expected) + typical);
}

/* NaN unless all the BF16 values are finite, and otherwise 0. */
static inline double ts_unwritten_error(const uint16_t *values, size_t count) {
    const uint16_t exponent = 0x7f80;
    uint16_t found = 0;
    for (size_t i = 0; i < count; i++) {
        found |= (values[i] & exponent) == exponent;
    }
    return found ? NAN : 0;
}

#endif
