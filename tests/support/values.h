/* Numbers for tests: seeded random ones, tables of them on the device, and comparisons that fail on NaN. */
#ifndef TS_TESTS_SUPPORT_VALUES_H
#define TS_TESTS_SUPPORT_VALUES_H

#include "tests/support/harness.h"

/* ---- Random numbers. Every test draws the same sequence. ---- */

void restart_random(void);
int random_below(int bound);
float random_float(void); /* uniform, with mean 0 and deviation 1 */
float *random_floats(size_t count, float deviation);

/* ---- Types ---- */

/* Rounds to nearest even, for any floating-point type. `store_value` also writes the result's bytes. */
float round_to(ts_dtype dtype, float value);
float store_value(void *out, ts_dtype dtype, float value);
float *to_floats(const void *values, ts_dtype dtype, size_t count);

/* ---- Tables ---- */

/* Rows on the device. Each is followed by poisoned columns, as if the view were part of a wider one. */
typedef struct table {
    ts_view view;
    int rows, width;
    const float *values; /* [rows, width] on the host: what was uploaded, after rounding; NULL for a blank table */
} table;

table table_of(ts_dtype dtype, int rows, int width, const float *values);
table random_table(ts_dtype dtype, int rows, int width);
table blank_table(ts_dtype dtype, int rows, int width); /* all poison */

/* Gives [rows, width], having checked that the columns after each row are untouched. */
float *read_table(const table *source);

/* ---- Comparisons ---- */

typedef struct tolerance {
    float absolute, relative;
} tolerance;

/* For a float32 result within `bound` times one more than its size, which is then stored as `dtype`. */
tolerance stored_within(ts_dtype dtype, float bound);

void expect_close(const char *what, const float *actual, const float *expected, size_t count, tolerance allowed);
void expect_same_bits(const char *what, const float *actual, const float *expected, size_t count);
void expect_same_ints(const char *what, const int32_t *actual, const int32_t *expected, size_t count);
void expect_untouched(const char *what, const float *actual, size_t count); /* still poison */

/* For qsort_r, with a row of logits as its context: orders int32_t tokens by falling logit, and then by id. */
int best_first(const void *left, const void *right, void *row);

#endif
