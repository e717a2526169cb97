/* The table and the JSON object of `treespec bench serve`. */
#ifndef TS_CLI_BENCH_SERVE_REPORT_H
#define TS_CLI_BENCH_SERVE_REPORT_H

#include "cli/bench/serve_load.h"

enum {
    TS_SERVE_LIST_LENGTH = 32,
    TS_SERVE_MAX_REPEATS = 99,
};

/* The runs of one budget at one concurrency, in the order that they were made. */
typedef struct ts_serve_runs {
    int budget, count;
    ts_load_figures runs[TS_SERVE_MAX_REPEATS];
} ts_serve_runs;

/* Zero it, and set `json`. */
typedef struct ts_serve_report {
    bool json; /* the table then goes to standard error */
    json_t *results;
} ts_serve_report;

/* Prints a line for each budget's median run, and warns of what makes them unfit to compare. */
ts_status ts_serve_report_add(ts_serve_report *report, int concurrency, const ts_serve_runs *budgets, int count);

/* Prints the JSON object, if that was asked for. */
ts_status ts_serve_report_finish(const ts_serve_report *report);

void ts_serve_report_free(ts_serve_report *report);

#endif
