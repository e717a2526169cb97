/* The residual stream of a pre-norm transformer, kept in float32. Under tensor parallelism each rank's sublayer gives a
 * partial update, and the all-reduce of those is part of the norm that follows. */
#ifndef TS_COMMON_DECODER_RESIDUAL_H
#define TS_COMMON_DECODER_RESIDUAL_H

#include "common/decoder/ranks.h"
#include "common/weights/shard.h"
#include "kernels/delta.h"

/* Device memory that sublayers and all-reduces use in turn, each only while it runs. They all raise `bytes` to their
 * needs as they are created, and the owner then allocates it. */
typedef struct ts_scratch {
    void *data;
    size_t bytes;
} ts_scratch;

static inline void ts_scratch_require(ts_scratch *scratch, size_t bytes) {
    scratch->bytes = bytes > scratch->bytes ? bytes : scratch->bytes;
}

typedef struct ts_residual {
    ts_device *device;
    ts_ranks ranks;
    float epsilon;
    ts_view stream; /* float32 [max rows, hidden] */
    ts_view update; /* float32 [max rows, hidden]: each sublayer leaves this rank's part of its output here */
    ts_view normed; /* [max rows, hidden]: each sublayer's input */
    ts_scratch *scratch;
} ts_residual;

ts_residual ts_residual_create(ts_device *device, ts_arena *arena, ts_scratch *scratch, ts_ranks ranks,
                               ts_dtype activations, int max_rows, int hidden, float epsilon);

/* The rows of a step that a sublayer takes at once: all of them, or a half. Its own activations hold only those. */
typedef struct ts_step_part {
    ts_batch batch; /* It ends with them. */
    int first_row, rows;
    /* These begin with the first of them. */
    const ts_row *row_info;
    ts_view stream, update, normed;
    bool only_stores;                  /* A mixer then fills the cache, and gives no update. */
    const ts_span_states *span_states; /* for a recurrent mixer */
} ts_step_part;

ts_step_part ts_residual_part(const ts_residual *residual, const ts_batch *batch, ts_range rows);

/* What happens between two sublayers. The last two are as in ts_sum_params. */
typedef struct ts_residual_step {
    const float *norm;
    ts_view copy; /* gets the part's new stream, unless its data is NULL */
    ts_upcoming upcoming;
    bool overlaps;
} ts_residual_step;

/* The stream holds this rank's part of the embedded tokens. Sums it over the ranks, and norms it for the first
 * sublayer. */
void ts_residual_start(const ts_residual *residual, const ts_step_part *part, const ts_residual_step *step);

/* Sums the update over the ranks, adds it to the stream, and norms that for the next sublayer. */
void ts_residual_advance(const ts_residual *residual, const ts_step_part *part, const ts_residual_step *step);

/* Zeroes rows of an update, on a rank that holds no part of a sublayer. */
void ts_clear_update(ts_device *device, ts_view update, int rows);

/* Sums the update over several ranks, and leaves the stream alone. */
void ts_residual_sum_update(const ts_residual *residual, int rows);

/* out = matrix in, for a stack of one. */
void ts_project(ts_device *device, ts_view out, ts_view in, const ts_matrix *matrix, int rows);

#endif
