/* Turning views and matrices into runs of random bytes. */
#include "kernels/profile/random.h"

#include "kernels/math/levels.h"
#include "kernels/runtime/backend.h"

/* As BF16, this is two scales of 1 in a tile of FP4. */
static const float TWO_FP4_ONES = -0x1.14p-106F;
static const float SCALE_SPREAD = 0.25F; /* of the mean scale */

static void run(ts_device *device, ts_random_job job) {
    if (device->failure == TS_OK && !device->info.only_counts && job.rows > 0 && job.row_bytes > 0) {
        device->backend->fill_random(device, &job);
    }
}

void ts_random_fill(ts_device *device, ts_view out, size_t rows, int width, float centre, float spread, uint64_t seed) {
    if (!ts_dtype_is_float(out.dtype) || width < 0 || (rows > 1 && out.stride < width)) {
        ts_device_fail(device, TS_INVALID, "cannot fill %s rows of width %d and stride %d with random numbers",
                       ts_dtype_name(out.dtype), width, out.stride);
    }
    size_t element = ts_dtype_size(out.dtype);
    run(device, (ts_random_job){.data = out.data,
                                .rows = rows,
                                .row_bytes = width * element,
                                .stride = out.stride * element,
                                .dtype = out.dtype,
                                .centre = centre,
                                .spread = spread,
                                .key = ts_mix64(seed)});
}

/* The mean scale that gives balanced codes, and random zero points, a deviation of 1. */
static float unit_scale(ts_encoding encoding) {
    int codes = 1 << ts_encoding_bits(encoding);
    int zero_points = encoding == TS_UINT4 ? codes : 1;
    float squares = 0;
    for (int i = 0; i < codes * zero_points; i++) {
        float level = ts_level(encoding, i % codes > 0 ? i % codes : codes / 2, i / codes);
        squares += level * level;
    }
    return 1 / sqrtf(squares / (float)(codes * zero_points) * (1 + SCALE_SPREAD * SCALE_SPREAD / 3));
}

void ts_random_matrix(ts_device *device, ts_matrix *matrix, float deviation, uint64_t seed) {
    if (matrix == NULL || device->info.only_counts) {
        return;
    }
    ts_member_offsets size = ts_offsets_of_member(matrix, matrix->shape.count);
    ts_random_job values = {.data = matrix->full.values,
                            .rows = 1,
                            .row_bytes = size.values,
                            .dtype = matrix->dtype,
                            .spread = deviation * sqrtf(3),
                            .key = ts_mix64(seed)};
    if (matrix->shape.format.encoding == TS_PLAIN) {
        run(device, values);
        return;
    }
    ts_encoding encoding = matrix->shape.format.encoding;
    values.integer_bits = ts_encoding_bits(encoding);
    float scale = deviation * unit_scale(encoding);
    ts_random_job scales = {.data = matrix->full.scales,
                            .rows = 1,
                            .row_bytes = size.scales,
                            .dtype = matrix->dtype,
                            .centre = scale,
                            .spread = scale * SCALE_SPREAD,
                            .key = ts_mix64(values.key)};
    if (matrix->tiled && ts_has_factors(encoding)) {
        run(device, scales); /* which are the factors, so the tiles' own are all 1 */
        scales.dtype = encoding == TS_FP4 ? TS_BF16 : TS_F32;
        scales.centre = encoding == TS_FP4 ? TWO_FP4_ONES : 1.0F;
        scales.spread = 0;
    }
    if (matrix->tiled) {
        values.row_bytes = (size_t)TS_TILE_ROWS * TS_INT4_GROUP * values.integer_bits / 8;
        scales.row_bytes = (size_t)TS_TILE_ROWS * TS_TILE_SCALE_BYTES(encoding);
        scales.data = values.data + values.row_bytes;
        values.stride = scales.stride = values.row_bytes + scales.row_bytes;
        values.rows = scales.rows = size.values / values.stride;
    }
    run(device, values);
    run(device, scales);
}
