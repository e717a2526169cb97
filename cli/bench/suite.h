/* What the cases of treespec bench kernels share: their selection, their memory, and the way they are timed.
 *
 * A case begins with ts_suite_begin, makes one call whose result it checks, and ends with ts_suite_finish. Cases that
 * use the same device memory form a series, which ends with ts_suite_end_series. */
#ifndef TS_CLI_BENCH_SUITE_H
#define TS_CLI_BENCH_SUITE_H

#include "cli/bench/scoreboard.h"
#include "kernels/profile/measure.h"

#define TS_COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

typedef struct ts_suite {
    ts_device *device;
    ts_device *reference; /* a CPU, which works on any host memory */
    ts_arena *arena;      /* of the series in hand */
    ts_cublas *cublas;    /* read through ts_suite_cublas */
    bool cublas_tried;
    ts_scoreboard board;
    const char *only; /* or NULL: texts between commas, one of which a case's name must contain */
    int matches, failures;
    char name[TS_CASE_NAME_BYTES]; /* of the case in hand */
    char *host_memory;
    size_t host_used;
} ts_suite;

/* Until it is started, a suite runs nothing and only counts the cases that match. Stop it even if this fails. */
ts_status ts_suite_start(ts_suite *suite, const ts_device_options *options);
void ts_suite_stop(ts_suite *suite);

/* Names a case, and returns whether to run it. */
bool ts_suite_begin(ts_suite *suite, const char *format, ...) __attribute__((format(printf, 2, 3)));

typedef struct ts_trial {
    double error; /* that the check found; see ts_worse_error */
    void (*call)(void *context, int index);
    void *context;
    int calls;
    ts_score score;
} ts_trial;

/* Times the calls, or reports the failed check. It fails only if the device does. */
ts_status ts_suite_finish(ts_suite *suite, const ts_trial *trial);

/* Frees the arena's memory, and reports the failure that cut the series short, if any. */
void ts_suite_end_series(ts_suite *suite, ts_status status);

/* NULL if there is none, which the table then says once. */
ts_cublas *ts_suite_cublas(ts_suite *suite);

/* How many copies of an input to rotate over, so that no cache helps. */
int ts_suite_copies(const ts_suite *suite, double bytes);
/* A multiple of `copies` that lasts long enough for the launch of the graph not to count. */
int ts_suite_calls(const ts_suite *suite, int copies, const ts_score *score);

/* Host memory, not cleared, that lasts until the next case begins. All of a case's fits, so it never fails. */
void *ts_suite_host(ts_suite *suite, size_t bytes);
/* The same, filled from the device by the next sync. */
void *ts_suite_fetch(ts_suite *suite, const void *device_memory, size_t bytes);
/* A copy in the arena. */
void *ts_suite_upload(ts_suite *suite, const void *host, size_t bytes);
/* Random BF16 rows of mean 0 in the arena. */
ts_view ts_suite_random_view(ts_suite *suite, size_t rows, int width, float deviation);
/* Fills device memory with what is NaN as a float and -1 as an integer. */
void ts_suite_poison(ts_suite *suite, void *device_memory, size_t bytes);

#endif
