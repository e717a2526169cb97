/* Turns floating-point weights into INT8 or INT4 on the host, with a BF16 scale for each group of 32. */
#ifndef TS_COMMON_WEIGHTS_QUANTISE_H
#define TS_COMMON_WEIGHTS_QUANTISE_H

#include "kernels/matrix.h"

/* The size of the buffer that ts_quantise needs. */
size_t ts_quantised_bytes(int rows, int columns, int bits);

/* Quantises `source` to 8 or 4 bits, on several threads, into `buffer`, which *out then describes. `columns` is a
 * multiple of TS_INT4_GROUP. A group that holds NaN or an infinity gets NaN as its scale, so it spoils the outputs that
 * it would have spoiled anyway. The result is the same on every machine. */
ts_status ts_quantise(const ts_matrix_rows *source, int columns, int bits, void *buffer, ts_matrix_rows *out);

#endif
