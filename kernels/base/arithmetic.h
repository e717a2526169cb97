/* Integer helpers for sizes, on the host and in kernels. */
#ifndef TS_KERNELS_BASE_ARITHMETIC_H
#define TS_KERNELS_BASE_ARITHMETIC_H

#include "kernels/base/inline.h"

TS_INLINE int ts_min(int a, int b) {
    return a < b ? a : b;
}

TS_INLINE int ts_max(int a, int b) {
    return a > b ? a : b;
}

TS_INLINE int ts_ceil_div(int value, int divisor) {
    return (value + divisor - 1) / divisor;
}

TS_INLINE int ts_round_up(int value, int multiple) {
    return ts_ceil_div(value, multiple) * multiple;
}

TS_INLINE int ts_next_power_of_two(int value) {
    int power = 1;
    while (power < value) {
        power *= 2;
    }
    return power;
}

#endif
