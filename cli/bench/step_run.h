/* What the parts of `treespec bench step` share: the settings, the device, and the measuring of one case. */
#ifndef TS_CLI_BENCH_STEP_RUN_H
#define TS_CLI_BENCH_STEP_RUN_H

#include "cli/bench/number_list.h"
#include "cli/planning.h"
#include "kernels/profile/trace.h"
#include "verifier_svc/ranks/group.h"

typedef enum ts_step_sums {
    TS_SUMS_NONE,
    TS_SUMS_LINK, /* One rank's cross the bus to host memory and back. */
    TS_SUMS_REAL, /* Every rank is a process, and they all take the same cases in step. */
} ts_step_sums;

typedef struct ts_step_settings {
    ts_engine_options engine;
    ts_number_list rows, contexts;
    ts_number_list drafter_bits; /* empty for the service's default */
    int rank;
    int layers; /* 0 for all */
    int prefill, prefill_chunk;
    int budget, repeats;
    int sums;       /* a ts_step_sums */
    int correlated; /* routing, or else uniform */
    bool times_target, times_drafter;
    bool operations, json;
} ts_step_settings;

typedef struct ts_step_run {
    const ts_step_settings *settings;
    ts_tp_group *group; /* with real sums, and otherwise NULL; it then owns the device */
    ts_device *device;
    ts_trace *trace;
    ts_planner models;
    ts_drafter_info draft; /* if there is a drafter */
    int layers;            /* of the target, as it is run */
    int prefill_chunk;     /* as it is run */
    double bandwidth;      /* bytes a second */
    json_t *report;
} ts_step_run;

/* Whether this process is the one that reports. */
static inline bool ts_step_leads(const ts_step_run *run) {
    return run->group == NULL || ts_tp_group_leads(run->group);
}

/* Something to time, made of `pieces` that each end with the device idle. A repeat's number decides its data. */
typedef struct ts_step_work {
    ts_status (*run)(void *context, int repeat, int piece);
    ts_status (*check)(void *context); /* of the last piece's results; not timed */
    void *context;
    int pieces;
    bool is_long; /* it runs once in each way, and uses no graph */
} ts_step_work;

/* Of one whole run of some work. */
typedef struct ts_step_measurement {
    double seconds, least_seconds; /* by the host's clock, without a trace: the median and the best */
    double bytes;
    int timed_runs, counted_runs;  /* that the totals cover */
    const ts_trace_totals *totals; /* valid until the next measurement */
} ts_step_measurement;

ts_status ts_step_measure(const ts_step_run *run, const ts_step_work *work, ts_step_measurement *out);

size_t ts_step_available(const ts_step_run *run); /* bytes of the device that a model may take */

/* Sets *cache_tokens to hold `tokens`, or fails, with all the figures, if the plan then does not fit. */
ts_status ts_step_fit(const ts_step_run *run, const ts_memory_plan *plan, int tokens, int *cache_tokens);

ts_status ts_step_check_finite(const char *whose, const float *logits, size_t count);

/* Each loads its model, measures and reports its cases, and frees the model. */
ts_status ts_step_time_target(ts_step_run *run);
ts_status ts_step_time_drafter(ts_step_run *run);

#endif
