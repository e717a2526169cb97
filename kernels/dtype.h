/* Element types, and conversion between the floating-point ones on the host. */
#ifndef TS_KERNELS_DTYPE_H
#define TS_KERNELS_DTYPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum ts_dtype {
    TS_F32,
    TS_BF16,
    TS_F16,
    TS_I32,
    TS_I64,
    TS_U8,
    TS_F8_E4M3, /* in checkpoints, and in an FP8 cache */
} ts_dtype;

size_t ts_dtype_size(ts_dtype dtype);
const char *ts_dtype_name(ts_dtype dtype); /* "f32", "bf16", ... */
bool ts_dtype_is_float(ts_dtype dtype);

/* Converts `count` floating-point values, rounding to nearest even. Neither side need be aligned. `to` is TS_F32,
 * TS_BF16 or the same as `from`. */
void ts_convert(void *out, ts_dtype to, const void *in, ts_dtype from, size_t count);

/* Rows of elements in memory that someone else owns. */
typedef struct ts_view {
    void *data;
    ts_dtype dtype;
    int stride; /* elements from one row to the next */
} ts_view;

/* Its stride, in bytes. */
size_t ts_view_row_bytes(ts_view view);
/* The same rows, starting `column` elements in. */
ts_view ts_view_from_column(ts_view view, int column);
/* The rows from `row` on. */
ts_view ts_view_from_row(ts_view view, size_t row);

#ifdef __cplusplus
}
#endif
#endif
