/* A linear layer's weight, or a block of it, while it is still in the checkpoint: cutting it, and turning what the
 * kernels cannot read into what they can. */
#ifndef TS_COMMON_WEIGHTS_WEIGHT_H
#define TS_COMMON_WEIGHTS_WEIGHT_H

#include "common/weights/shard.h"

enum {
    TS_MAX_WIDTH = 1 << 18
}; /* the largest side of a weight that a config may ask for */

enum {
    TS_MAX_TENSOR_NAME = 160
};

typedef struct ts_extent {
    int rows, columns;
} ts_extent;

typedef struct ts_weight {
    ts_matrix_rows rows; /* its pointers are to the bytes that hold the first value and its scale */
    int columns;
    ts_weight_format format; /* as the checkpoint holds it */
    bool copied;             /* its values are not those in the file */
    const char *file;
    char name[2 * TS_MAX_TENSOR_NAME];
    float deviation; /* of its values, if they are random */

    ts_extent origin; /* of this part in the whole weight */
    bool expands;     /* it is held as plain values of the activations' type */
    ts_dtype activations;
} ts_weight;

ts_weight ts_weight_rows(ts_weight weight, ts_range rows);
/* INT4 that is cut inside one of the kernels' groups expands. */
ts_weight ts_weight_cut_columns(ts_weight weight, ts_range columns);

static inline bool ts_weight_is_quantised(const ts_weight *weight) {
    return weight->format.encoding != TS_PLAIN;
}

static inline bool ts_weight_stays_packed(const ts_weight *weight) {
    return weight->format.encoding == TS_INT4 && !weight->expands;
}

/* The type of its values as it is held, or of its scales if it stays packed. */
static inline ts_dtype ts_weight_dtype(const ts_weight *weight) {
    return weight->expands ? weight->activations : weight->format.dtype;
}

/* A weight whose types suit one matrix of all the parts: the first, expanded unless all are held alike. */
ts_weight ts_weight_like_all(const ts_weight *parts, int count);

/* What the weight takes of its file: the bytes of one row's values, and the rows of scales and the bytes of each. */
typedef struct ts_weight_footprint {
    size_t value_bytes, scale_bytes;
    int scale_rows;
} ts_weight_footprint;
ts_weight_footprint ts_weight_footprint_of(const ts_weight *weight);

/* The rows as ts_matrix_write takes them: as they are, or with a scale for every TS_INT4_GROUP columns, or expanded.
 * They may lie in *buffer, which the caller frees. */
ts_status ts_weight_decode(const ts_weight *weight, ts_matrix_rows *out, void **buffer);

#endif
