/* The output of treespec plan: a table, or one JSON object. */
#ifndef TS_CLI_PLAN_REPORT_H
#define TS_CLI_PLAN_REPORT_H

#include "cli/planning.h"

typedef struct ts_plan_report {
    size_t device_bytes;
    ts_dtype dtype;
    ts_service_plan verifier;
    ts_service_plan drafter; /* its count is 0 without a draft model */
    int fewest_ranks;        /* if the verifier does not fit: the next count that does, or 0 if none */
} ts_plan_report;

ts_status ts_plan_print_table(const ts_plan_report *report);
ts_status ts_plan_print_json(const ts_plan_report *report);

#endif
