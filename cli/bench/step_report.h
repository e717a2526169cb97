/* What `treespec bench step` says. Each call prints its lines at once, and adds to the run's JSON object. With --json
 * the lines go to standard error. */
#ifndef TS_CLI_BENCH_STEP_REPORT_H
#define TS_CLI_BENCH_STEP_REPORT_H

#include "cli/bench/step_run.h"

typedef struct ts_step_round {
    int context, bits;
    int accepted_rows;
    int nodes; /* root included */
} ts_step_round;

/* First; it makes the object. */
ts_status ts_step_report_start(ts_step_run *run);
ts_status ts_step_report_target(ts_step_run *run, size_t weight_bytes, const char *kernels, int taps,
                                size_t prefetch_bytes);
ts_status ts_step_report_step(ts_step_run *run, int rows, int context, const ts_step_measurement *measured);
ts_status ts_step_report_prefill(ts_step_run *run, const ts_step_measurement *measured);
ts_status ts_step_report_round(ts_step_run *run, ts_step_round round, const ts_step_measurement *measured);

/* Last of all: each tree's step with the draft before it, if both were timed. */
ts_status ts_step_report_rounds(ts_step_run *run);

#endif
