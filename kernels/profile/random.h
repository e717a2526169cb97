/* Random data made on the device, for measuring. A seed gives the same bytes on every device that has the same layout.
 * Both calls queue, and do nothing on a counting device. */
#ifndef TS_KERNELS_PROFILE_RANDOM_H
#define TS_KERNELS_PROFILE_RANDOM_H

#include "kernels/matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Uniform in centre - spread to centre + spread, then rounded. The view is of any floating-point type. */
void ts_random_fill(ts_device *device, ts_view out, size_t rows, int width, float centre, float spread, uint64_t seed);

/* Fills the whole stack with weights of mean zero and that standard deviation. NULL is allowed. */
void ts_random_matrix(ts_device *device, ts_matrix *matrix, float deviation, uint64_t seed);

#ifdef __cplusplus
}
#endif
#endif
