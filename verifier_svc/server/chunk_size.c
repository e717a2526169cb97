#include "verifier_svc/server/chunk_size.h"

#include "kernels/base/arithmetic.h"

#include <math.h>

enum {
    ROW_UNIT = 256, /* which fills the kernels' tiles */
};

/* The context at which a row's attention is taken to cost as much as the rest of it. That is about Kimi's; for models
 * with cheaper attention it errs towards short steps at long contexts, until one has been measured there. */
static const double EVEN_CONTEXT = 8192;

double ts_chunk_work(int rows, int context) {
    return rows * (EVEN_CONTEXT + context + rows / 2.0);
}

int ts_chunk_rows(const ts_chunk_sizer *sizer, bool others_decode, int context) {
    if (!others_decode) {
        return sizer->most_rows;
    }
    if (sizer->seconds_per_work <= 0) {
        return sizer->least_rows;
    }
    /* This solves ts_chunk_work for the rows. */
    double base = EVEN_CONTEXT + context;
    double rows = sqrt(base * base + 2 * sizer->seconds / sizer->seconds_per_work) - base;
    return ts_min(ts_max((int)fmin(rows, sizer->most_rows) / ROW_UNIT * ROW_UNIT, sizer->least_rows), sizer->most_rows);
}

/* A smaller step is mostly the reading of weights, which says nothing of a larger one. */
void ts_chunk_sizer_learn(ts_chunk_sizer *sizer, int rows, double work, double seconds) {
    if (rows >= sizer->least_rows) {
        sizer->seconds_per_work = seconds / work;
    }
}
