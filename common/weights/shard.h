/* Tensor-parallel sharding of a width among the ranks. */
#ifndef TS_COMMON_WEIGHTS_SHARD_H
#define TS_COMMON_WEIGHTS_SHARD_H

#include "kernels/base/arithmetic.h"
#include "kernels/matrix.h"

typedef struct ts_range {
    int first, count;
} ts_range;

/* The elements of a range of things that are each `width` wide. */
static inline ts_range ts_range_times(ts_range range, int width) {
    return (ts_range){range.first * width, range.count * width};
}

/* Part `part` of `parts`, in whole units. The first parts take one more where the units do not divide, and the last
 * are empty where there are too few. */
static inline ts_range ts_shard(int total, int unit, int part, int parts) {
    int each = total / unit / parts;
    int extra = total / unit % parts;
    return (ts_range){(part * each + ts_min(part, extra)) * unit, (each + (part < extra)) * unit};
}

/* The unit for the inputs of a product: whole INT4 groups and tensor-core chunks, where the width has them. */
static inline int ts_input_unit(int width) {
    return width % TS_INT4_GROUP == 0 ? TS_INT4_GROUP : 1;
}

#endif
