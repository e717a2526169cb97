/* A linear layer's weight, or a block of it, while it is still in the checkpoint: cutting it, and turning what the
 * kernels cannot read into what they can. */
#ifndef TS_COMMON_WEIGHTS_WEIGHT_H
#define TS_COMMON_WEIGHTS_WEIGHT_H

#include "common/weights/shard.h"

enum {
    TS_MAX_WIDTH = 1 << 18
}; /* the largest side of a weight that a config may ask for */

enum {
    TS_MAX_TENSOR_NAME = 160,
    TS_WORD_NIBBLES = 8, /* in a 32-bit word of codes or zero points */
};

typedef struct ts_extent {
    int rows, columns;
} ts_extent;

/* One of the tensors of a whole quantised weight. Its rows go with the weight's, even where the file has it transposed.
 */
typedef struct ts_table {
    const char *data; /* NULL if there is none, or only a config */
    ts_dtype dtype;
    size_t row_step, column_step; /* bytes */
} ts_table;

typedef enum ts_code_order {
    TS_ROW_ORDER,  /* as in ts_matrix_rows */
    TS_GPTQ_ORDER, /* the same words, transposed */
    TS_AWQ_ORDER,  /* transposed, and a word holds eight rows */
} ts_code_order;

typedef struct ts_weight {
    ts_matrix_rows rows; /* It has no scales. If the order is by rows, `values` is the byte that holds the first. */
    int columns;
    ts_weight_format format; /* as the checkpoint holds it */
    bool copied;             /* its values are not those in the file */
    const char *file;
    char name[2 * TS_MAX_TENSOR_NAME];
    float deviation; /* of its values, if they are random */

    ts_code_order order;
    ts_table codes, scales;
    ts_table zero_points; /* a word for eight rows, to which `zero_bias` is added */
    uint32_t zero_bias;
    ts_table whole_scale; /* one number, which multiplies every weight unless it `divides` */
    bool divides;

    ts_extent origin; /* of this part in the whole weight */
    bool expands;     /* it is held as plain values of the activations' type */
    ts_dtype activations;
} ts_weight;

/* Whether a whole quantised weight's size and groups let it stay packed. */
bool ts_weight_suits_kernels(const ts_weight *weight);
/* Whether it is FP8 with no more than a scale for each row, which the kernels then take as the row's factor. */
bool ts_weight_has_row_scales(const ts_weight *weight);

/* A quantised weight that is cut inside one of the kernels' groups expands. */
ts_weight ts_weight_rows(ts_weight weight, ts_range rows);
ts_weight ts_weight_cut_columns(ts_weight weight, ts_range columns);

static inline bool ts_weight_is_quantised(const ts_weight *weight) {
    return weight->format.encoding != TS_PLAIN;
}

static inline bool ts_weight_stays_packed(const ts_weight *weight) {
    return ts_weight_is_quantised(weight) && !weight->expands;
}

/* The type of its values as it is held, or of its scales if it stays packed. */
static inline ts_dtype ts_weight_dtype(const ts_weight *weight) {
    return weight->expands                               ? weight->activations
           : ts_has_wide_scales(weight->format.encoding) ? TS_F32
                                                         : weight->format.dtype;
}

/* A weight whose types suit one matrix of all the parts: the first, expanded unless all are held alike. */
ts_weight ts_weight_like_all(const ts_weight *parts, int count);

/* Some rows of bytes in a file. */
typedef struct ts_footprint {
    const void *start;
    size_t stride, row_bytes;
    int rows;
} ts_footprint;

/* What the weight takes of its files: its values, and its scales. */
void ts_weight_footprints(const ts_weight *weight, ts_footprint out[2]);

/* The rows as ts_matrix_write takes them: as they are, or with scales for the kernels' groups, or expanded.
 * They may lie in *buffer, which the caller frees. */
ts_status ts_weight_decode(const ts_weight *weight, ts_matrix_rows *out, void **buffer);

#endif
