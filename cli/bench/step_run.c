#include "cli/bench/step_run.h"

#include "kernels/base/arithmetic.h"
#include "kernels/base/clock.h"

#include <math.h>
#include <stdlib.h>

enum {
    WARM_UPS = 2,
    MOST_COUNTED_RUNS = 3,
    MOST_TRACED_RUNS = 5,
};

static ts_status run_plainly(const ts_step_work *work, int repeat, double *seconds) {
    double start = ts_clock_seconds();
    for (int piece = 0; piece < work->pieces; piece++) {
        TS_TRY(work->run(work->context, repeat, piece));
    }
    *seconds = ts_clock_seconds() - start;
    return TS_OK;
}

static ts_status run_traced(ts_trace *trace, const ts_step_work *work, ts_trace_mode mode, int repeats) {
    for (int repeat = 0; repeat < repeats; repeat++) {
        for (int piece = 0; piece < work->pieces; piece++) {
            ts_trace_begin(trace, mode);
            ts_status status = work->run(work->context, repeat, piece);
            TS_TRY(ts_trace_end(trace));
            TS_TRY(status);
        }
    }
    return TS_OK;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static ts_status time_repeats(const ts_step_work *work, int warm_ups, int repeats, ts_step_measurement *out) {
    double *seconds = malloc(repeats * sizeof *seconds);
    if (seconds == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    ts_status status = TS_OK;
    for (int repeat = -warm_ups; repeat < repeats && status == TS_OK; repeat++) {
        status = run_plainly(work, repeat, &seconds[ts_max(repeat, 0)]);
    }
    if (status == TS_OK) {
        qsort(seconds, repeats, sizeof *seconds, compare_doubles);
        out->seconds = seconds[repeats / 2];
        out->least_seconds = seconds[0];
    }
    free(seconds);
    return status;
}

ts_status ts_step_measure(const ts_step_run *run, const ts_step_work *work, ts_step_measurement *out) {
    int repeats = work->is_long ? 1 : run->settings->repeats;
    *out = (ts_step_measurement){.timed_runs = ts_min(repeats, MOST_TRACED_RUNS),
                                 .counted_runs = ts_min(repeats, MOST_COUNTED_RUNS),
                                 .totals = ts_trace_read(run->trace)};
    ts_trace_clear(run->trace);
    TS_TRY(run_traced(run->trace, work, TS_TRACE_COUNT, out->counted_runs)); /* which warms up, too */
    out->bytes = out->totals->bytes / out->counted_runs;
    TS_TRY(time_repeats(work, work->is_long ? 0 : WARM_UPS, repeats, out));
    TS_TRY(work->check(work->context));
    TS_TRY(run_traced(run->trace, work, TS_TRACE_REHEARSE, !work->is_long));
    return run_traced(run->trace, work, TS_TRACE_TIME, out->timed_runs);
}

size_t ts_step_available(const ts_step_run *run) {
    size_t runtime = ts_runtime_bytes(ts_device_describe(run->device)->kind, 1);
    return ts_engine_options_available(&run->settings->engine, ts_device_free_bytes(run->device), runtime);
}

ts_status ts_step_fit(const ts_step_run *run, const ts_memory_plan *plan, int tokens, int *cache_tokens) {
    return ts_memory_choose_cache(plan, ts_step_available(run), tokens, cache_tokens);
}

ts_status ts_step_check_finite(const char *whose, const float *logits, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(logits[i])) {
            return TS_FAIL(TS_INTERNAL, "the %s's logits are not finite, so its times would mean nothing", whose);
        }
    }
    return TS_OK;
}
